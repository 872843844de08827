"""Each member's `predict_rows` as graph nodes: float64 (row_count, output_count)."""

from functools import singledispatch
from typing import NamedTuple

from fastembed_rf.ensemble.base import Member
from fastembed_rf.ensemble.boosting import BoostingMember
from fastembed_rf.ensemble.constant import ConstantMember
from fastembed_rf.ensemble.forest import ForestMember
from fastembed_rf.ensemble.learner import LearnerMember
from fastembed_rf.ensemble.network import NetworkMember
from fastembed_rf.ensemble.raw_inputs import ColumnSelection
from fastembed_rf.ensemble.small_leaf_forest import SmallLeafForestMember
from fastembed_rf.ensemble.tree_inputs import TreeEncoder
from fastembed_rf.losses.links import MAX_RAW_PREDICTION, Link, LogitLink
from fastembed_rf.onnx_export.features import Arrays
from fastembed_rf.onnx_export.graph import Tensor, concatenate_tensors
from fastembed_rf.onnx_export.networks import (
    convert_fold_networks,
    convert_imported_network,
    stack_arrays,
)
from fastembed_rf.onnx_export.trees import sum_leaf_values
from fastembed_rf.trees.predictor import FittedForest


class GraphInputs(NamedTuple):
    """The counterpart of `MemberInputs`."""

    arrays: Arrays
    tree_matrix: Tensor  # float64


def build_graph_inputs(encoder: TreeEncoder, arrays: Arrays) -> GraphInputs:
    parts = [
        arrays[name].gather_from(table).cast_values(float) for name, table in encoder.tables.items()
    ]
    return GraphInputs(
        arrays, concatenate_tensors(parts + stack_arrays(arrays, encoder.numeric_names), 1)
    )


@singledispatch
def convert_member(member: Member, inputs: GraphInputs) -> Tensor:
    raise ValueError(f"The member {member.name!r} has no ONNX converter.")


@convert_member.register
def _convert_constant(member: ConstantMember, inputs: GraphInputs) -> Tensor:
    return inputs.tree_matrix.graph.fill_rows(member.prediction.astype(float))


@convert_member.register
def _convert_forest(member: ForestMember, inputs: GraphInputs) -> Tensor:
    return _average_trees(member.forest, inputs.tree_matrix)


@convert_member.register
def _convert_small_leaf_forest(member: SmallLeafForestMember, inputs: GraphInputs) -> Tensor:
    return _average_trees(member.forest, _select_columns(member.columns, inputs))


@convert_member.register
def _convert_boosting(member: BoostingMember, inputs: GraphInputs) -> Tensor:
    matrix = _select_columns(member.columns, inputs)
    sums = concatenate_tensors(
        [sum_leaf_values(trees.predictor, matrix) for trees in member.trees], 1
    )
    baseline = member.baseline
    y_pred = _invert_link(member.loss.link, sums + baseline.intercept)
    return y_pred * baseline.scale + baseline.center


@convert_member.register
def _convert_networks(member: NetworkMember, inputs: GraphInputs) -> Tensor:
    networks = member.networks
    predictions = _invert_link(networks.loss.link, convert_fold_networks(networks, inputs.arrays))
    y_pred = predictions.sum_axis(0) / len(networks.parameters)
    if not networks.loss.class_count:
        y_pred = y_pred * networks.target_scale + networks.target_center
    if member.residual_forest is None:
        return y_pred
    residuals = _average_trees(member.residual_forest, inputs.tree_matrix)
    return y_pred + residuals * member.residual_shrinkage


@convert_member.register
def _convert_learner(member: LearnerMember, inputs: GraphInputs) -> Tensor:
    return _invert_link(member.link, convert_imported_network(member.network, inputs.arrays))


def _average_trees(forest: FittedForest, matrix: Tensor) -> Tensor:
    return sum_leaf_values(forest.predictor, matrix) / len(forest.predictor.roots)


def _select_columns(columns: ColumnSelection, inputs: GraphInputs) -> Tensor:
    parts = stack_arrays(inputs.arrays, columns.array_names)
    return concatenate_tensors(
        [*parts, inputs.tree_matrix.take_columns(columns.tree_column_indices)], 1
    )


def _invert_link(link: Link, raw_prediction: Tensor) -> Tensor:
    raw_prediction = raw_prediction.cast_values(float)
    if isinstance(link, LogitLink):
        if link.class_count == 2:
            raw_prediction = raw_prediction * [0, 1]
        return raw_prediction.apply("Softmax", axis=-1)
    if link.is_linear:
        return raw_prediction
    return raw_prediction.clip_values(-MAX_RAW_PREDICTION, MAX_RAW_PREDICTION).apply("Exp")
