"""The stages of a fit, in order. Seeded results depend on that order."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastembed_rf.common.deadline import Deadline
from fastembed_rf.common.parallel import generate_batches, get_thread_count, open_thread_pool
from fastembed_rf.crossfit.folds import FOLD_COUNT, sample_validation_split
from fastembed_rf.crossfit.obfuscation import obfuscate_target
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.ensemble.base import FitContext
from fastembed_rf.ensemble.network import NetworkMember
from fastembed_rf.ensemble.tree_inputs import append_masked_rows, build_tree_inputs
from fastembed_rf.feature_selection.automatic import label_text_removals
from fastembed_rf.features.category_dropout import CategoryDropoutRule, plan_category_dropout
from fastembed_rf.model.novelty import measure_column_ranges
from fastembed_rf.model.predictor import Model
from fastembed_rf.networks.obfuscation import obfuscate_embeddings
from fastembed_rf.networks.training import TrainingResult, train_shared_networks
from fastembed_rf.training.feature_stages import FeatureResult, fit_features, share_features
from fastembed_rf.training.members import fit_ensemble
from fastembed_rf.training.options import FitOptions
from fastembed_rf.training.precompilation import precompile_networks
from fastembed_rf.training.statistics import add_model_statistics
from fastembed_rf.training.validation import add_out_of_sample_results

CALIBRATION_BATCH_ROW_COUNT = 8192  # A larger batch has less call overhead, and takes more memory.
# The forests, intervals and descriptors take about this multiple of the time of the stages before
# the members. A deadline reserves it: less risks an overrun, and more wastes time.
FINAL_STAGE_TIME_RATIO = 0.5


def fit_models(
    datasets: Sequence[TrainingData], options: FitOptions, deadline: Deadline
) -> list[Model]:
    """Fit a model for each target of the same rows. The models share their networks' layers.

    Optional members stop early enough to end by `deadline`.
    """
    start = time.perf_counter()
    n_jobs = options.network.n_jobs
    tasks = [partial(fit_features, data, options) for data in datasets]
    with precompile_networks(options.network):
        results = share_features(_run_concurrently(tasks, n_jobs))
    results = [result._replace(data=result.data.transform_validation_rows()) for result in results]

    dropout_rules = plan_category_dropout(results[0].data)
    network_start = time.perf_counter()
    network_results = _train_networks([result.data for result in results], dropout_rules, options)
    network_seconds = time.perf_counter() - network_start

    deadline = deadline.reserve_seconds(FINAL_STAGE_TIME_RATIO * (time.perf_counter() - start))
    fit_model = partial(_fit_model, options, dropout_rules, network_seconds, deadline)
    return _run_concurrently(
        [partial(fit_model, *pair) for pair in zip(results, network_results, strict=True)], n_jobs
    )


def _run_concurrently[Result](
    tasks: Sequence[Callable[[], Result]], n_jobs: int | None
) -> list[Result]:
    """Run the targets' tasks side by side, since each has stages that leave threads idle."""
    if len(tasks) == 1 or n_jobs != -1:  # Otherwise they would exceed a limit on the threads.
        return [task() for task in tasks]
    with open_thread_pool(2 * get_thread_count(n_jobs)) as pool:
        return list(pool.map(lambda task: task(), tasks))


def _train_networks(
    datasets: list[TrainingData], dropout_rules: Sequence[CategoryDropoutRule], options: FitOptions
) -> list[TrainingResult]:
    data = datasets[0]
    can_validate = sample_validation_split(data.target, data.folds, data.seed).has_enough_rows
    return train_shared_networks(
        datasets,
        data.schema.compute_embedding_sizes(options.emb_szs),
        data.folds.fold_indices,
        FOLD_COUNT,
        np.full(data.table.row_count, can_validate),
        replace(options.network, step_fraction=options.preset.network_step_fraction),
        dropout_rules,
    )


def _fit_model(
    options: FitOptions,
    dropout_rules: Sequence[CategoryDropoutRule],
    network_seconds: float,
    deadline: Deadline,
    features: FeatureResult,
    network_result: TrainingResult,
) -> Model:
    """Run the stages after the networks, for one target."""
    data = features.data
    obfuscated_target = obfuscate_target(data.target, network_result.out_of_fold)
    network_result = obfuscate_embeddings(network_result, data.table, obfuscated_target)
    tree_inputs = build_tree_inputs(
        data,
        network_result,
        obfuscated_target,
        dropout_rules,
        options.emb_szs,
        features.selection.network_only_names,
    )
    context = FitContext(
        data=data,
        network_result=network_result,
        tree_rows=append_masked_rows(data, tree_inputs, dropout_rules),
        tree_encoder=tree_inputs.encoder,
        forest_parameters=options.forest,
        n_jobs=options.network.n_jobs,
        network_options=options.network,
        network_seconds=network_seconds,
        dropout_rules=dropout_rules,
        is_forecast=options.time_col is not None,
        preset=options.preset,
        deadline=deadline,
    )
    ensemble = fit_ensemble(context, options.blend)
    reports = dict(ensemble.reports)
    if report := reports.get(NetworkMember.name):
        reports[NetworkMember.name] = report._replace(seconds=report.seconds + network_seconds)

    schema = data.schema
    for feature in features.auxiliary_features:
        schema = schema.add_auxiliary_feature(feature)
    null_loss = data.target.loss.compute_null_loss(data.target.values, data.target.weights)
    model = Model(
        schema=schema,
        loss=data.target.loss,
        classes=data.target.classes,
        all_classes=data.all_classes,
        log_target=options.log_target,
        tree_encoder=tree_inputs.encoder,
        members=ensemble.members,
        weights=ensemble.weights,
        member_reports=reports,
        trend=features.trend,
        exposure=features.exposure,
        min_prediction=features.min_prediction,
        intervals=None,
        embeddings=tree_inputs.embeddings,
        column_ranges=measure_column_ranges(schema, data.source, options.time_col),
        selection_report=label_text_removals(features.selection.report, data.schema),
        loss_history={k: np.array(v) / null_loss for k, v in network_result.history.items()},
    )
    if features.exposure:
        feature = features.exposure.feature
        table = data.add_feature(feature, feature.transform_columns(data.source)).table
        data = data._replace(table=table)
    if model.loss.needs_total_calibration:
        model = replace(model, calibration_factor=_fit_calibration_factor(model, data))
    model = add_out_of_sample_results(model, features._replace(data=data), context, ensemble)
    return add_model_statistics(model, data._replace(target=features.observed_target))


def _fit_calibration_factor(model: Model, data: TrainingData) -> float:
    """Return the weighted total of the detrended target over that of its predictions."""
    detrended_model = replace(model, trend=None, exposure=None)
    weights = data.target.weights
    predicted_total = sum(
        weights[batch] @ detrended_model.predict(data.table.take_rows(batch))[:, 0]
        for batch in generate_batches(len(weights), CALIBRATION_BATCH_ROW_COUNT)
    )
    return float(weights @ data.target.values / predicted_total)
