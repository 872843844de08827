"""Training the embeddings of `EmbeddingEncoder` with one network per fold."""

from typing import NamedTuple

import numpy as np

from fastembed_rf.common.matrix import Group
from fastembed_rf.crossfit.alignment import AlignedEmbeddings, align_embeddings
from fastembed_rf.crossfit.category_columns import (
    CategoryColumns,
    EncodingTable,
    build_category_columns,
)
from fastembed_rf.crossfit.folds import assign_group_folds
from fastembed_rf.crossfit.obfuscation import obfuscate_target
from fastembed_rf.crossfit.target_encoding import is_protected
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.estimators.encoder_cooccurrence import fit_cooccurrence_embeddings
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.features.text import fit_ngram_model
from fastembed_rf.features.tokens.tfidf import TfidfLinearModel
from fastembed_rf.features.tokens.tokenizer import tokenize_values
from fastembed_rf.networks.obfuscation import obfuscate_embeddings
from fastembed_rf.networks.options import NetworkOptions
from fastembed_rf.networks.training import TrainingResult, train_networks

# With fewer rows a network only memorizes their targets, so the embeddings are random instead.
MIN_CROSS_FIT_ROW_COUNT = 31
# Without `cv`. More networks would cover a small `validation_split` better, and train for longer.
_MAX_NETWORK_COUNT = 5
# The principal axes that are predicted from n-grams. The later axes are mostly noise.
_MAX_NGRAM_AXIS_COUNT = 4
_VALIDATION_BUCKET_COUNT = 1000  # The resolution of `validation_split`.
# An axis is stable if its variance between the fold networks is below this fraction of its variance
# between categories. A higher value keeps more axes, whose fold noise a downstream model overfits.
MAX_FOLD_VARIANCE_RATIO = 0.25
# More axes identify categories better, and take more of a forest's splits from the target means.
COOCCURRENCE_AXIS_COUNT = 12
# The scale of the target-independent columns, in standard deviations of the target. Trees ignore
# it. A larger one lets these columns dominate distances and plots.
_TARGET_INDEPENDENT_SCALE_STDS = 0.01


class EncoderOptions(NamedTuple):
    """The encoder's parameters that affect training."""

    network: NetworkOptions
    embedding_sizes: dict[str, int]
    cv: int | None
    validation_split: float
    use_ngrams: bool


class EncoderResult(NamedTuple):
    """The embeddings of each categorical feature, in the schema's order."""

    embeddings: list[Embedding]  # For new rows.
    out_of_fold_groups: list[Group]  # For the training rows; empty without cross-fitting.
    training_result: TrainingResult


def fit_embeddings(data: TrainingData, options: EncoderOptions) -> EncoderResult:
    """Train the networks, and combine their embeddings into one for each categorical feature."""
    rng = np.random.default_rng([data.seed, 1])
    network_count, fold_indices, validation_mask = _assign_network_folds(data, options, rng)
    result = train_networks(
        data, options.embedding_sizes, fold_indices, network_count, validation_mask, options.network
    )
    # A row that every network trained on has no out-of-fold prediction, so it gets a constant.
    target = data.target
    row_count = data.table.row_count
    if target.class_count:
        constant = target.count_class_rows() / row_count
    else:
        constant = np.array([target.compute_mean()])
    y_pred = np.where((fold_indices < network_count)[:, None], result.out_of_fold, constant)
    obfuscated_target = obfuscate_target(target, y_pred)
    result = obfuscate_embeddings(result, data.table, obfuscated_target)

    can_cross_fit = row_count >= MIN_CROSS_FIT_ROW_COUNT
    cooccurrence_embeddings = None
    if options.cv and can_cross_fit:
        cardinalities = data.schema.cardinalities
        codes = {name: data.table[name] for name in cardinalities}
        cooccurrence_embeddings = fit_cooccurrence_embeddings(
            codes, cardinalities, COOCCURRENCE_AXIS_COUNT, rng
        )
    combiner = _EmbeddingCombiner(
        data,
        result,
        fold_indices % network_count,
        target.encode_values(),
        obfuscated_target.encoded_target,
        cooccurrence_embeddings,
        use_ngrams=options.use_ngrams and can_cross_fit,
    )
    embeddings = []
    out_of_fold_groups = []
    for name, matrices in result.networks.get_embedding_matrices().items():
        group, vectors, ngram_model = combiner.combine_embeddings(
            name, matrices, options.embedding_sizes[name]
        )
        if options.cv and can_cross_fit:
            out_of_fold_groups.append(group)
        elif options.cv:
            vectors = rng.normal(size=vectors.shape).astype(np.float32)
            vectors[UNKNOWN_CODE] = 0
        _perturb_duplicates(vectors)
        counts = result.networks.inputs.category_counts[name]
        embeddings.append(Embedding(data.schema.vocabularies[name], vectors, counts, ngram_model))
    return EncoderResult(embeddings, out_of_fold_groups, result)


def _assign_network_folds(
    data: TrainingData, options: EncoderOptions, rng: np.random.Generator
) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the network count, each row's fold index, and the mask of validation rows.

    Network `i` does not train on fold `i`. Even without `cv` there are several networks, so that a
    category that occurs only in one network's validation rows is learned by the others.
    """
    row_count = data.table.row_count
    if options.cv:
        fold_indices = assign_group_folds(data.folds.group_ids, rng, options.cv)
        return options.cv, fold_indices, rng.random(row_count) < options.validation_split
    if not options.validation_split:
        return 1, np.ones(row_count, int), np.zeros(row_count, bool)
    network_count = min(_MAX_NETWORK_COUNT, int(1 / options.validation_split))
    buckets = assign_group_folds(data.folds.group_ids, rng, _VALIDATION_BUCKET_COUNT)
    fold_indices = (buckets / (_VALIDATION_BUCKET_COUNT * options.validation_split)).astype(int)
    return network_count, fold_indices, fold_indices < network_count


class _EmbeddingCombiner(NamedTuple):
    """The inputs that are common to all features."""

    data: TrainingData
    training_result: TrainingResult
    fold_indices: np.ndarray
    encoded_target: np.ndarray
    obfuscated_target: np.ndarray
    cooccurrence_embeddings: dict[str, np.ndarray] | None  # None without cross-fitting.
    use_ngrams: bool

    def combine_embeddings(
        self, name: str, matrices: np.ndarray, embedding_size: int
    ) -> tuple[Group, np.ndarray, TfidfLinearModel | None]:
        """Return the training rows' vectors, the vectors for new rows, and any n-gram model.

        A vector starts with the category's smoothed target means, which trees can split on
        directly. The principal axes of the networks' `matrices` follow. With cross-fitting, only
        the stable axes are kept, and target-independent columns replace the others.
        """
        codes = self.data.table[name]
        cardinality = self.data.schema.cardinalities[name]
        aligned = align_embeddings(matrices, self.training_result.training_counts[name])
        output_count = self.encoded_target.shape[1]
        mean_count = min(embedding_size // 2, output_count)
        ngram_axis_count = 0
        ngram_model = None
        ngram_scores = np.zeros((cardinality, embedding_size), np.float32)
        if self.use_ngrams:
            mean_count = max(mean_count, 1)
            ngram_axis_count = min(embedding_size - mean_count, _MAX_NGRAM_AXIS_COUNT)
            axis_scores = aligned.mean[codes, :ngram_axis_count]
            y_true = np.c_[self.encoded_target[:, :mean_count], axis_scores]
            ngram_model = self._fit_ngram_model(name, y_true, ngram_scores)
        # A category's means are smoothed towards their prediction from n-grams.
        prior_means = np.pad(
            ngram_scores[codes, :mean_count], [(0, 0), (0, output_count - mean_count)]
        )
        columns = build_category_columns(
            codes,
            cardinality,
            self.fold_indices,
            self.encoded_target - prior_means,
            self.data.target.weights,
            aligned,
            self.obfuscated_target - prior_means,
        )
        tables = [columns.mean.take_columns(mean_count)]
        if self.cooccurrence_embeddings is None:
            tables.append(columns.embedding)
        else:
            stable_axis_count = count_stable_axes(aligned, columns.count.inference_table)
            min_axis_count = 1 if ngram_model is None else ngram_axis_count
            tables.append(columns.embedding.take_columns(max(stable_axis_count, min_axis_count)))
            tables.append(_build_independent_table(columns, self.cooccurrence_embeddings[name]))
        group, vectors = columns.join_tables(_stack_tables(tables, embedding_size))
        if ngram_model is not None:
            # The networks' axes already describe a seen category, so only an unseen one needs more.
            is_mean_column = np.arange(embedding_size) < mean_count
            score_mask = is_mean_column | (columns.codes == UNKNOWN_CODE)[:, None]
            group = Group(group.table[columns.codes] + ngram_scores[codes] * score_mask)
            vectors[:, :mean_count] += ngram_scores[:, :mean_count]
        return group, vectors, ngram_model

    def _fit_ngram_model(
        self, name: str, y_true: np.ndarray, scores_out: np.ndarray
    ) -> TfidfLinearModel | None:
        """If n-grams predict `y_true`, return their model and write each category's scores."""
        data = self.data
        (column,) = data.schema.features_by_array[name].columns
        token_sets = tokenize_values(data.source.get_raw_values(column))
        result = fit_ngram_model(token_sets, y_true, data.target.weights, data.folds.fold_indices)
        if not result.is_significant:
            return None
        scores_out[data.table[name], : y_true.shape[1]] = result.scores[token_sets.set_indices]
        return result.model


def count_stable_axes(aligned: AlignedEmbeddings, row_counts: np.ndarray) -> int:
    """Return the number of leading axes on which the fold networks agree.

    Categories are weighted by `row_counts`, of shape (cardinality, 1). Protected ones are omitted.
    """
    weights = np.where(is_protected(row_counts), 0, row_counts)
    fold_variances = (weights * aligned.by_network.var(0, ddof=1)).sum(0)
    category_variances = (weights * aligned.mean**2).sum(0)
    is_stable = fold_variances < MAX_FOLD_VARIANCE_RATIO * category_variances
    return int(np.cumprod(is_stable).sum())


def _build_independent_table(columns: CategoryColumns, cooccurrence: np.ndarray) -> EncodingTable:
    """Return the target-independent columns: the log row count, then the `cooccurrence` axes."""
    entry_categories = columns.order.training_table[:, 0]
    # The count of the unknown entry is -1.
    entry_row_counts = np.maximum(columns.count.training_table, 0)
    training_table = np.c_[np.log1p(entry_row_counts), cooccurrence[entry_categories]]
    inference_table = np.c_[np.log1p(columns.count.inference_table), cooccurrence]
    return EncodingTable(
        _TARGET_INDEPENDENT_SCALE_STDS * training_table,
        _TARGET_INDEPENDENT_SCALE_STDS * inference_table,
    )


def _stack_tables(tables: list[EncodingTable], column_count: int) -> EncodingTable:
    """Concatenate the columns of `tables`, and truncate or zero-pad them to `column_count`."""

    def stack_arrays(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
        stacked = np.hstack(arrays, dtype=np.float32)[:, :column_count]
        return np.pad(stacked, [(0, 0), (0, column_count - stacked.shape[1])])

    return EncodingTable(*map(stack_arrays, zip(*tables)))


def _perturb_duplicates(vectors: np.ndarray) -> None:
    """Add noise to duplicate rows in place, so that `inverse_transform` is exact."""
    rng = np.random.default_rng(0)
    noise_scale = 1e-6
    while True:
        _, unique_indices = np.unique(vectors, axis=0, return_index=True)
        if len(unique_indices) == len(vectors):
            return
        duplicate_indices = np.setdiff1d(np.arange(len(vectors)), unique_indices)
        noise = rng.normal(size=vectors[duplicate_indices].shape)
        vectors[duplicate_indices] += noise_scale * noise
        noise_scale *= 2
