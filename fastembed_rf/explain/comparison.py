"""A model's metrics, compared with those of its members and of baselines."""

from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Column, Frame
from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.crossfit.forests import create_forest, get_sample_weight, predict_outputs
from fastembed_rf.data.columns import resolve_column_names
from fastembed_rf.data.schema import Schema
from fastembed_rf.data.target import Target
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.arguments import concatenate_targets, get_fitted_model
from fastembed_rf.explain.naive_baselines import SEASONAL_NAIVE_LABEL, predict_naive_baselines
from fastembed_rf.features.column_types import fit_schema
from fastembed_rf.model.evaluation import Predictions, predict_test_rows, read_test_target
from fastembed_rf.model.predictor import Model
from fastembed_rf.plotting.text import format_number
from fastembed_rf.training.prepare import derive_parsing_parameters
from fastembed_rf.training.repeats import find_duplicates_of_training_rows

# The row labels of `compare`, which are public.
MODEL_LABEL = "this model"
DEDUPLICATED_LABEL = "this model, without copies"
ORDINAL_FOREST_LABEL = "plain forest"
CONSTANT_LABEL = "guessing the average"

BASELINE_TREE_COUNT = 40  # As in the blog post.
# Each node stores a value per class. Above this many rows times classes, the baseline forest is
# fitted in batches of trees, which bounds its memory and repeats its setup.
MAX_BATCH_ELEMENT_COUNT = 1_000_000


@concatenate_targets("index")
@expand_docstring
def compare(
    model: EmbeddingForest,
    X: Frame,
    y: Column,
    X_train: Frame | None = None,
    y_train: Column | None = None,
    sample_weight: Column | None = None,
    sample_weight_train: Column | None = None,
) -> pd.DataFrame:
    """Compare a model's errors with those of its ensemble members and of baselines.

    Parameters
    ----------
    {model}
    {test_rows}
    {plain_forest_rows}
    sample_weight : array-like of shape (n_samples,), default None
        The weights of the rows of `X` in the errors.
    sample_weight_train : array-like, default None
        The weights of the training rows.

    Returns
    -------
    DataFrame
        A row for the model, each of its members (such as "its forest alone"), an ordinal-encoded
        random forest ("plain forest") and the constant baseline ("guessing the average"). A model
        with a `time_col` also gets the "naive" and "seasonal naive" rows of `run_backtest`. The
        columns are RMSE and MAE, with the RMSE of the logarithm under `log_target`, or log loss and
        error rate for classification. Another `loss` adds its own column, and several targets add
        a level to the index. If some rows of `X` duplicate training rows, the row "this
        model, without copies" has the errors on the others.
    """
    fitted_model = get_fitted_model(model)
    frame = fitted_model.schema.align_frame(X)
    target = read_test_target(fitted_model, y, len(frame), sample_weight)
    predictions = predict_test_rows(fitted_model, frame, model.n_jobs)
    return compare_predictions(
        model, frame, target, predictions, X_train, y_train, sample_weight_train
    )


def compare_predictions(
    model: EmbeddingForest,
    frame: pd.DataFrame,
    target: Target,
    predictions: Predictions,
    X_train: Frame | None,
    y_train: Column | None,
    sample_weight_train: Column | None = None,
) -> pd.DataFrame:
    """Return the result of `compare` for an aligned `frame` that has already been predicted."""
    fitted_model = get_fitted_model(model)
    y_preds = {MODEL_LABEL: predictions.y_pred}
    y_preds |= {f"its {name} alone": y_pred for name, y_pred in predictions.by_member.items()}
    read_training_target = partial(
        read_test_target, fitted_model, y_train, sample_weight=sample_weight_train
    )
    training_target = target
    is_duplicate = np.zeros(len(frame), bool)
    if X_train is not None:
        training_frame = fitted_model.schema.align_frame(X_train)
        training_target = read_training_target(len(training_frame))
        y_preds[ORDINAL_FOREST_LABEL] = _predict_ordinal_forest(
            model, training_frame, training_target, frame
        )
        y_preds |= predict_naive_baselines(model, training_frame, training_target, frame)
        is_duplicate = find_duplicates_of_training_rows(
            training_frame, training_target, frame, target
        )
    elif y_train is not None:
        training_target = read_training_target(len(np.asarray(y_train)))
    constant = _compute_constant(fitted_model, training_target)
    y_preds[CONSTANT_LABEL] = np.tile(constant, (len(frame), 1))
    metrics = {
        label: compute_metrics(fitted_model, target, y_pred) for label, y_pred in y_preds.items()
    }
    unseen_indices = np.flatnonzero(~is_duplicate & (target.weights > 0))
    if is_duplicate.any() and len(unseen_indices):
        metrics[DEDUPLICATED_LABEL] = compute_metrics(
            fitted_model, target.take_rows(unseen_indices), predictions.y_pred[unseen_indices]
        )
    return pd.DataFrame(metrics).T


def _compute_constant(fitted_model: Model, target: Target) -> np.ndarray:
    """Return the class frequencies, or the best constant for the targets, on the fit's scale."""
    if target.class_count:
        # Bin 0 collects the classes that the model lacks.
        totals = np.bincount(target.values + 1, target.weights, target.class_count + 1)
        return totals[1:] / totals.sum()
    constant = target._replace(
        values=fitted_model.invert_target_transform(target.values)
    ).fit_constant()
    return np.log(constant.clip(1e-300)) if fitted_model.log_target else constant


def _predict_ordinal_forest(
    model: EmbeddingForest, training_frame: pd.DataFrame, target: Target, test_frame: pd.DataFrame
) -> np.ndarray:
    """Fit a random forest on the ordinal codes of `training_frame`, and predict `test_frame`."""
    model_schema = get_fitted_model(model).schema
    columns = [
        name for name in model_schema.columns if name in training_frame and name in test_frame
    ]

    def select_names(names: Iterable[Hashable] | None) -> list[Hashable]:
        resolved = resolve_column_names(names, training_frame, model_schema.has_column_names)
        return [name for name in resolved if name in columns]

    schema = fit_schema(
        training_frame[columns],
        select_names(model.cat_names),
        select_names(model.cont_names),
        model.dayfirst,
        integers_as_categories=False,
        decimal=model.decimal,
        date_format={
            k: v
            for k, v in (derive_parsing_parameters(model_schema)["date_format"] or {}).items()
            if k in columns
        },
    )
    training_matrix = _build_ordinal_matrix(schema, training_frame)
    test_matrix = _build_ordinal_matrix(schema, test_frame)
    min_batch_count = len(training_frame) * target.class_count / MAX_BATCH_ELEMENT_COUNT
    batch_count = next(
        (count for count in (1, 5, 20) if count >= min_batch_count), BASELINE_TREE_COUNT
    )
    total = np.zeros((len(test_frame), max(target.class_count, 1)))
    for seed in create_progress_bar("Plain forest", model.verbose, range(batch_count)):
        forest = create_forest(
            target,
            n_estimators=BASELINE_TREE_COUNT // batch_count,
            max_samples=min(len(training_frame), 200_000),
            min_samples_leaf=5,
            max_features=0.5,
            random_state=seed,
            n_jobs=model.n_jobs,
        )
        forest.fit(training_matrix, target.values, get_sample_weight(target))
        total += predict_outputs(forest, test_matrix, target.class_count)
    return total / batch_count


def _build_ordinal_matrix(schema: Schema, frame: pd.DataFrame) -> GroupedMatrix:
    arrays = schema.transform_frame(frame).arrays
    return GroupedMatrix([Group(values[:, None]) for values in arrays.values()])


def compute_metrics(fitted_model: Model, target: Target, y_pred: np.ndarray) -> dict[str, float]:
    average_rows = partial(np.average, weights=target.weights)
    if target.class_count:
        true_class_probabilities = y_pred[np.arange(len(y_pred)), target.values]
        true_class_probabilities[target.values < 0] = 0
        return {
            "log loss": -average_rows(np.log(true_class_probabilities.clip(1e-6))),
            "error rate": average_rows(y_pred.argmax(1) != target.values),
        }
    to_target_units = fitted_model.invert_target_transform
    residuals = to_target_units(target.values) - to_target_units(y_pred[:, 0])
    metrics = {"RMSE of log": target.compute_rmse(y_pred)} if fitted_model.log_target else {}
    metrics["RMSE"] = np.sqrt(average_rows(residuals**2))
    metrics["MAE"] = average_rows(np.abs(residuals))
    if metric_name := fitted_model.loss.metric_name:
        observed_target = target._replace(values=to_target_units(target.values))
        metrics[metric_name] = observed_target.compute_mean_loss(to_target_units(y_pred))
    return metrics


def summarize_metrics(metrics: pd.DataFrame) -> str:
    """Describe the result of `compare` for a non-technical reader."""
    loss_name = metrics.columns[-1]
    if loss_name not in ("MAE", "error rate"):
        summary = _format_sentence(
            metrics[loss_name].map(format_number),
            f"The {loss_name} is {{}}; lower is better. One guess for all rows would have {{}}",
            ", and a plain forest {}",
        )
    elif "MAE" in metrics:
        summary = _format_sentence(
            metrics["MAE"].map(format_number),
            "A prediction is typically off by {}. Guessing the average would be off by {}",
            ", and a plain forest by {}",
        )
        if SEASONAL_NAIVE_LABEL in metrics.index:
            error = format_number(metrics["MAE"][SEASONAL_NAIVE_LABEL])
            summary += f" The seasonal naive forecast would be off by {error}."
    else:
        accuracies = 1 - metrics["error rate"]
        summary = _format_sentence(
            accuracies.map("{:.1%}".format),
            "The model names the right class in {} of the rows. "
            "Always guessing the most common class would be right in {}",
            ", and a plain forest in {}",
        )
        # Accuracy is uninformative if one class is rare.
        log_losses = metrics["log loss"]
        loss_reductions = 1 - log_losses / (log_losses[CONSTANT_LABEL] or 1)
        summary += _format_sentence(
            loss_reductions.clip(0).map("{:.0%}".format),
            " Its probabilities remove {} of the uncertainty about the class",
            ", and the plain forest's remove {}",
        )
    if DEDUPLICATED_LABEL in metrics.index:
        summary += " Some test rows are copies of training rows: "
        summary += f'for new rows, see "{DEDUPLICATED_LABEL}".'
    return summary


def _format_sentence(values: pd.Series, template: str, forest_template: str) -> str:
    """`template` takes the values of the model and, optionally, of the constant baseline."""
    sentence = template.format(values[MODEL_LABEL], values[CONSTANT_LABEL])
    if ORDINAL_FOREST_LABEL in values:
        sentence += forest_template.format(values[ORDINAL_FOREST_LABEL])
    return f"{sentence}."
