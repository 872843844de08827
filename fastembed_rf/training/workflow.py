"""The blog post's workflow as one fit: given embeddings, pruning, a forest and a blend."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.crossfit.folds import sample_validation_split
from fastembed_rf.crossfit.forests import create_forest, fit_out_of_bag
from fastembed_rf.crossfit.obfuscation import obfuscate_target
from fastembed_rf.crossfit.subset_scorer import predict_validation_rows
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.ensemble.base import Member, MemberReport
from fastembed_rf.ensemble.forest import ForestMember
from fastembed_rf.ensemble.learner import LearnerMember
from fastembed_rf.ensemble.network import BACKGROUND_ROW_COUNT
from fastembed_rf.ensemble.pretrained_inputs import PretrainedInputs, build_pretrained_inputs
from fastembed_rf.feature_selection.workflow import PruningSteps, prune_inputs
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.model.intervals import Intervals
from fastembed_rf.model.novelty import measure_column_ranges
from fastembed_rf.model.predictor import Model
from fastembed_rf.networks.imported import ImportedNetwork
from fastembed_rf.training.calibration import CalibrationRows, find_target_bounds, fit_intervals
from fastembed_rf.training.members import MAX_CALIBRATION_ROW_COUNT
from fastembed_rf.training.statistics import add_model_statistics
from fastembed_rf.trees.predictor import FittedForest
from fastembed_rf.trees.quantization import quantize_leaves

BLOG_FOREST_PARAMETERS = {
    "n_estimators": 40,
    "max_samples": 200_000,
    "max_features": 0.5,
    "min_samples_leaf": 5,
}


class WorkflowOptions(NamedTuple):
    embed: bool  # False gives the forest integer codes.
    steps: PruningSteps
    has_times: bool  # whether the validation set of the folds is the latest rows
    forest: Mapping[str, Any]  # overrides `BLOG_FOREST_PARAMETERS`
    n_jobs: int | None


def fit_workflow_model(
    data: TrainingData,
    matrices: Mapping[str, np.ndarray],
    options: WorkflowOptions,
    network: ImportedNetwork | None = None,
    network_weight: float = 0.0,
) -> Model:
    """Fit a forest on `matrices`, by feature and code, and average it with any `network`."""
    start = time.perf_counter()
    target = data.target
    tree_matrices = matrices if options.embed else {}
    inputs = build_pretrained_inputs(data, tree_matrices, target.encode_values())
    inputs, report = prune_inputs(data, inputs, options.steps, options.has_times, options.n_jobs)
    forest, out_of_bag = _fit_forest(data, inputs, options)
    obfuscated_target = obfuscate_target(target, out_of_bag).encoded_target
    inputs = build_pretrained_inputs(data, tree_matrices, obfuscated_target).select_columns(
        set(inputs.matrix.names or [])
    )

    members: dict[str, Member] = {ForestMember.name: ForestMember(forest)}
    weights = {ForestMember.name: 1 - network_weight}
    reports = {ForestMember.name: MemberReport(np.nan, time.perf_counter() - start)}
    if network is None:
        data = data.select_features(inputs.column_names)
    else:
        sample = data.table.take_rows(sample_row_indices(len(out_of_bag), BACKGROUND_ROW_COUNT))
        members[LearnerMember.name] = LearnerMember(network.add_baseline(sample), target.loss.link)
        weights[LearnerMember.name] = network_weight
        reports[LearnerMember.name] = MemberReport(np.nan, np.nan)

    embeddings = {}
    for name, vocabulary in data.schema.vocabularies.items():
        counts = np.bincount(data.table[name], minlength=len(vocabulary))
        vectors = matrices.get(name, np.empty((len(vocabulary), 0), np.float32))
        embeddings[name] = Embedding(vocabulary, vectors, counts)
    model = Model(
        schema=data.schema,
        loss=target.loss,
        classes=target.classes,
        log_target=False,
        tree_encoder=inputs.build_encoder(),
        members=members,
        weights=weights,
        member_reports=reports,
        trend=None,
        min_prediction=-np.inf,
        intervals=None,
        embeddings=embeddings,
        column_ranges=measure_column_ranges(data.schema, data.source, None),
        selection_report=report,
    )
    if not target.class_count:
        model = replace(model, intervals=_fit_intervals(data, model, inputs, out_of_bag, options))
    return add_model_statistics(model, data)


def _fit_forest(
    data: TrainingData, inputs: PretrainedInputs, options: WorkflowOptions
) -> tuple[FittedForest, np.ndarray]:
    """Return the forest, and its out-of-bag predictions."""
    parameters = {**BLOG_FOREST_PARAMETERS, **options.forest}
    if isinstance(parameters["max_samples"], int):
        parameters["max_samples"] = min(parameters["max_samples"], data.table.row_count)
    forest = create_forest(data.target, random_state=data.seed, n_jobs=options.n_jobs, **parameters)
    out_of_bag = fit_out_of_bag(forest, inputs.matrix, data.target)
    out_of_bag[~out_of_bag.any(1)] = data.target.fit_constant()
    forest.set_params(verbose=0)
    if not data.target.class_count:
        quantize_leaves(forest, data.target.compute_scale())
    return FittedForest(forest), out_of_bag


def _fit_intervals(
    data: TrainingData,
    model: Model,
    inputs: PretrainedInputs,
    out_of_bag: np.ndarray,
    options: WorkflowOptions,
) -> Intervals:
    """Calibrate on the out-of-bag errors or, with times, on a forecast of the last rows."""
    validation_indices = None
    validation_predictions = None
    split = sample_validation_split(data.target, data.folds, data.seed, MAX_CALIBRATION_ROW_COUNT)
    if options.has_times and split.has_enough_rows:
        validation_indices = split.validation_indices
        validation_predictions = predict_validation_rows(split, inputs.matrix, options.n_jobs)
    no_indices = np.empty(0, np.intp)
    rows = CalibrationRows(
        matrix=inputs.matrix,
        copied_indices=no_indices,
        masked_table=data.table.take_rows(no_indices),
        out_of_fold_predictions=out_of_bag,
        category_counts={name: embedding.counts for name, embedding in model.embeddings.items()},
        validation_indices=validation_indices,
        validation_predictions=validation_predictions,
    )
    target = data.target
    min_prediction = target.loss.fit_min_prediction(target.values, target.weights)
    return fit_intervals(
        data,
        rows,
        observed_target=target,
        backtest=None,
        bounds=find_target_bounds(target, min_prediction),
        is_forecast=options.has_times,
        n_jobs=options.n_jobs,
    )
