"""Saving and loading a fitted model. The keys that are written here define format 3."""

from collections.abc import Callable, Hashable, Mapping
from math import isclose
from typing import Any

import numpy as np

from fastembed_rf.common.hints import FilePath
from fastembed_rf.common.state import State, check_array, check_equal, check_number, check_state
from fastembed_rf.data.reports import SelectionReport
from fastembed_rf.data.schema import Schema
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.ensemble import MEMBERS
from fastembed_rf.ensemble.base import LoadContext, Member, MemberReport
from fastembed_rf.ensemble.tree_inputs import TreeEncoder
from fastembed_rf.features import FEATURES
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.forecast.trend import Trend
from fastembed_rf.losses import load_loss
from fastembed_rf.losses.base import Loss
from fastembed_rf.model.drift import Histogram
from fastembed_rf.model.exposure import Exposure
from fastembed_rf.model.intervals import Intervals
from fastembed_rf.model.novelty import ColumnRange
from fastembed_rf.model.predictor import Model
from fastembed_rf.storage.archive import VERSION, check_version, read_archive, write_archive
from fastembed_rf.storage.migrations import migrate_content


def save_models(
    path: FilePath,
    models: Mapping[Hashable, Model],
    parameters: dict[str, Any],
    column_kinds: dict[Hashable, str],
) -> None:
    """Write `models`, by target, with their estimator's `parameters` and `column_kinds`."""
    states = [[name, export_model_state(model)] for name, model in models.items()]
    write_archive(path, {"options": parameters, "kinds": column_kinds, "models": states})


def load_models[Estimator](
    path: FilePath,
    build_estimator: Callable[
        [dict[Hashable, Model], dict[str, Any], dict[Hashable, str]], Estimator
    ],
) -> Estimator:
    """Return `build_estimator(models, parameters, column_kinds)` for a file of any format."""
    content, version = read_archive(path)
    try:
        content = migrate_content(content, version)
        models = {name: load_model_state(state) for name, state in content["models"]}
        check_number(len(models), "len(models)", 1)
        return build_estimator(models, content["options"], content["kinds"])
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"{path} is not a valid fastembed_rf model: {error}.") from error


def export_pickled_model(model: Model) -> State:
    """Return a file's content for one model, with its version and with every category."""
    return {"version": VERSION, "models": [[None, export_model_state(model, hashes_rare=False)]]}


def load_pickled_model(content: State) -> Model:
    check_version(content["version"], "The pickle")
    ((_, state),) = migrate_content(content, content["version"])["models"]
    return load_model_state(state)


def export_model_state(model: Model, hashes_rare: bool = True) -> State:
    schema = model.schema
    if hashes_rare:
        counts = {name: embedding.counts for name, embedding in model.embeddings.items()}
        schema = schema.hash_rare_categories(counts)
    return {
        **schema.export_state(),
        "tables": model.tree_encoder.tables,
        "tree_numbers": model.tree_encoder.numeric_names,
        "loss": model.loss.export_state(),
        "classes": model.classes,
        "all_classes": model.all_classes,
        "members": {
            name: {"weight": model.weights[name], "state": member.export_state()}
            for name, member in model.members.items()
        },
        "member_reports": {
            name: {"validation_loss": report.validation_loss, "seconds": report.seconds}
            for name, report in model.member_reports.items()
        },
        "factor": model.calibration_factor,
        "trend": model.trend and model.trend.export_state(),
        "exposure": model.exposure and model.exposure.export_state(),
        "histograms": _export_histograms(model.histograms),
        "loss_history": model.loss_history,
        "floor": model.min_prediction,
        "log_target": model.log_target,
        "intervals": model.intervals and model.intervals.export_state(),
        "embeddings": _export_embeddings(model, schema),
        "profiles": _export_descriptors(model.category_descriptors, schema),
        "extents": _export_column_ranges(model.column_ranges),
        "importances": model.importances,
        "validation_score": model.validation_score,
        **model.selection_report.export_state(),
    }


def load_model_state(state: State) -> Model:
    """Invert `export_model_state`, checking the shape, dtype and finiteness of every array."""
    schema = Schema.load_state(state, FEATURES)
    classes = _load_classes(state["classes"])
    all_classes = _load_classes(state["all_classes"])
    is_superset = all_classes is None or set(state["classes"]) <= set(all_classes)
    check_state(is_superset, "all_classes", "a superset of classes")
    loss = load_loss(state["loss"], 0 if classes is None else len(classes))
    for name, table in state["tables"].items():
        check_array(table, f"tables[{name!r}]", (schema.cardinalities[name], None))
    numeric_names = state["tree_numbers"]
    if numeric_names is None:  # Before format 3, the trees read every numeric feature.
        numeric_names = schema.numeric_names
    are_numeric = set(numeric_names) <= set(schema.numeric_names)
    check_state(are_numeric, "tree_numbers", "names of numeric features")
    tree_encoder = TreeEncoder(state["tables"], numeric_names)
    tree_column_count = len(tree_encoder.array_names)
    members = _load_members(state["members"], schema, loss, tree_column_count)

    check_number(state["factor"], "factor", 0)
    if state["floor"] != -np.inf:
        check_number(state["floor"], "floor")
    if state["importances"] is not None:
        check_array(state["importances"], "importances", (len(schema.columns),))
    for name, descriptors in state["profiles"].items():  # A hashed category's descriptor is NaN.
        expected_shape = (schema.cardinalities[name], None)
        check_array(descriptors, f"profiles[{name!r}]", expected_shape, finite=False)
    for name, losses in state["loss_history"].items():
        check_array(losses, f"loss_history[{name!r}]", (None,), finite=False)
    names, similarity = state["similarity"]
    check_array(similarity, "similarity", (len(names), len(names)), finite=False)
    intervals = None
    if state["intervals"]:
        intervals = Intervals.load_state(
            state["intervals"], tree_column_count, schema.cardinalities
        )
    return Model(
        schema=schema,
        loss=loss,
        classes=classes,
        all_classes=all_classes,
        log_target=state["log_target"],
        tree_encoder=tree_encoder,
        members=members,
        weights=_load_weights(state["members"]),
        member_reports={
            name: MemberReport(float(report["validation_loss"]), float(report["seconds"]))
            for name, report in state["member_reports"].items()
        },
        trend=state["trend"] and Trend.load_state(state["trend"], schema),
        exposure=state["exposure"] and Exposure.load_state(state["exposure"], schema),
        histograms=_load_histograms(state["histograms"], schema),
        loss_history=state["loss_history"],
        min_prediction=state["floor"],
        intervals=intervals,
        embeddings=_load_embeddings(state["embeddings"], schema),
        column_ranges=_load_column_ranges(state["extents"]),
        selection_report=SelectionReport.load_state(state),
        calibration_factor=state["factor"],
        category_descriptors=state["profiles"],
        importances=state["importances"],
        validation_score=float(state["validation_score"]),
    )


def _export_embeddings(model: Model, schema: Schema) -> State:
    """Zero the vectors of hashed categories, unless they serve as descriptors as in format 1."""
    state = {}
    for name, embedding in model.embeddings.items():
        vectors = embedding.vectors
        if name in model.category_descriptors:
            kept_codes = np.r_[UNKNOWN_CODE, schema.vocabularies[name].get_plaintext_codes()]
            vectors = np.zeros_like(vectors)
            vectors[kept_codes] = embedding.vectors[kept_codes]
        state[name] = [vectors, embedding.counts]
    return state


def _export_descriptors(descriptors: dict[str, np.ndarray], schema: Schema) -> State:
    """Replace the descriptor of a hashed category by NaN: it would describe its one or two rows."""
    state = {}
    for name, vectors in descriptors.items():
        plaintext_codes = schema.vocabularies[name].get_plaintext_codes()
        state[name] = np.full_like(vectors, np.nan)
        state[name][plaintext_codes] = vectors[plaintext_codes]
    return state


def _export_column_ranges(
    ranges: dict[Hashable, ColumnRange] | None,
) -> dict[Hashable, list[Any]] | None:
    if ranges is None:
        return None
    return {
        column: [column_range.has_missing, column_range.low, column_range.high]
        for column, column_range in ranges.items()
    }


def _load_column_ranges(
    state: dict[Hashable, list[Any]] | None,
) -> dict[Hashable, ColumnRange] | None:
    if state is None:
        return None
    return {
        column: ColumnRange(has_missing=has_missing, low=low, high=high)
        for column, (has_missing, low, high) in state.items()
    }


def _export_histograms(
    histograms: dict[Hashable, Histogram] | None,
) -> dict[Hashable, State] | None:
    if histograms is None:
        return None
    return {column: histogram.export_state() for column, histogram in histograms.items()}


def _load_histograms(state: State | None, schema: Schema) -> dict[Hashable, Histogram] | None:
    if state is None:
        return None
    check_equal(list(state), "list(histograms)", schema.used_columns)
    return {
        column: Histogram.load_state(each, f"histograms[{column!r}]")
        for column, each in state.items()
    }


def _load_classes(classes: np.ndarray | list[Any] | None) -> np.ndarray | None:
    if classes is None:
        return None
    if isinstance(classes, list):  # An array of objects is saved as a list.
        classes = np.fromiter(classes, object, len(classes))
    check_array(classes, "classes", (max(len(classes), 1),), np.generic, finite=False)
    return classes


def _load_members(
    state: State, schema: Schema, loss: Loss, tree_column_count: int
) -> dict[str, Member]:
    for name, member_type in MEMBERS.items():
        check_state(name in state or not member_type.is_required, "members", f"the key {name!r}")
    members = {}
    for name, entry in state.items():
        key = f"members[{name!r}]"
        check_state(name in MEMBERS, key, f"one of the names {[*MEMBERS]}")
        context = LoadContext(schema, loss, tree_column_count, f"{key}.state")
        members[name] = MEMBERS[name].load_state(entry["state"], context)
    return members


def _load_weights(state: State) -> dict[str, float]:
    weights = {name: entry["weight"] for name, entry in state.items()}
    for name, weight in weights.items():
        check_number(weight, f"members[{name!r}].weight", 0, 1)
    check_state(isclose(sum(weights.values()), 1), "members", "weights that sum to 1")
    has_feature_weight = any(weights[name] for name in weights if MEMBERS[name].uses_features)
    check_state(has_feature_weight, "members", "a positive weight for one that uses features")
    return weights


def _load_embeddings(state: State, schema: Schema) -> dict[str, Embedding]:
    check_equal(sorted(state), "sorted(embeddings)", sorted(schema.vocabularies))
    embeddings = {}
    for name, (vectors, counts) in state.items():
        key = f"embeddings[{name!r}]"
        cardinality = schema.cardinalities[name]
        check_array(vectors, f"{key} vectors", (cardinality, None))
        check_array(counts, f"{key} counts", (cardinality,), np.integer)
        check_number(counts.min(), f"the minimum of {key} counts", 0)
        embeddings[name] = Embedding(schema.vocabularies[name], vectors, counts)
    return embeddings
