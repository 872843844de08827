"""Building an ONNX graph from expressions with NumPy's operators and broadcasting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
# The earliest versions that have `TreeEnsemble` and the string operators.
OPSET_VERSIONS = {"": 21, ML_DOMAIN: 5}
IR_VERSION = 10
STRING = np.dtype(object)

type Operand = Any
"""A `Tensor`, or a constant that takes the dtype of the tensor beside it."""


class Graph:
    """`reserved_names` are those of the inputs and outputs, which no other tensor may have."""

    def __init__(self, reserved_names: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._reserved_names = set(reserved_names)
        self._name_count = 0

    def add_input(self, name: str, dtype: DTypeLike, description: str) -> "Tensor":
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element_type, ["rows"], description))
        return Tensor(self, name, np.dtype(dtype))

    def add_output(self, name: str, values: "Tensor", shape: Sequence[int | str]) -> None:
        self.nodes.append(helper.make_node("Identity", [values.name], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, shape))

    def add_constant(self, value: Any, dtype: DTypeLike | None = None) -> "Tensor":
        array = np.asarray(value, dtype)
        self.constants.append(numpy_helper.from_array(array, self._create_name()))
        return Tensor(self, self.constants[-1].name, array.dtype)

    def add_node(
        self, operator: str, inputs: Sequence["Tensor"], dtype: DTypeLike, **attributes: Any
    ) -> "Tensor":
        """Return the operator's first output, of `dtype`. `attributes` may have its `domain`."""
        outputs = [self._create_name() for _ in range(2 if operator == "StringSplit" else 1)]
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        names = [tensor.name for tensor in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return Tensor(self, outputs[0], np.dtype(dtype))

    def fill_rows(self, value: Any) -> "Tensor":
        """Return `value` for each row, with the shape (row_count, *value.shape)."""
        constant = self.add_constant(value)
        first_input = Tensor(self, self.inputs[0].name, STRING)
        row_count = self.add_node("Shape", [first_input], np.int64)
        shape = concatenate_tensors([row_count, self.add_constant(np.shape(value), np.int64)], 0)
        return constant.apply("Expand", shape)

    def build_model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        model = helper.make_model(
            helper.make_graph(self.nodes, "model", self.inputs, self.outputs, self.constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*item) for item in OPSET_VERSIONS.items()],
            producer_name="fastembed_rf",
        )
        helper.set_model_props(model, metadata)
        return model

    def _create_name(self) -> str:
        self._name_count += 1
        name = f"tensor_{self._name_count}"
        return self._create_name() if name in self._reserved_names else name


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Each operation adds a node."""

    graph: Graph
    name: str
    dtype: np.dtype

    def convert_operand(self, value: Operand) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.add_constant(value, self.dtype)

    def apply(self, operator: str, *operands: Operand, **attributes: Any) -> "Tensor":
        """Apply an operator whose result has this tensor's dtype."""
        inputs = [self, *map(self.convert_operand, operands)]
        return self.graph.add_node(operator, inputs, self.dtype, **attributes)

    def compare(self, operator: str, *operands: Operand, **attributes: Any) -> "Tensor":
        """Apply an operator whose result is boolean."""
        return Tensor(
            self.graph, self.apply(operator, *operands, **attributes).name, np.dtype(bool)
        )

    def __add__(self, other: Operand) -> "Tensor":
        return self.apply("StringConcat" if self.dtype == STRING else "Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.apply("Div", other)

    def __floordiv__(self, other: Operand) -> "Tensor":
        return (self / other).apply("Floor")

    def __mod__(self, other: Operand) -> "Tensor":
        return self - self // other * other

    def __matmul__(self, other: Operand) -> "Tensor":
        return self.apply("MatMul", other)

    def __xor__(self, other: Operand) -> "Tensor":
        return self.apply("BitwiseXor", other)

    def __and__(self, other: Operand) -> "Tensor":
        return self.apply("And" if self.dtype == bool else "BitwiseAnd", other)

    def __rshift__(self, other: Operand) -> "Tensor":
        return self.apply("BitShift", other, direction="RIGHT")

    def __ge__(self, other: Operand) -> "Tensor":
        return self.compare("GreaterOrEqual", other)

    def __le__(self, other: Operand) -> "Tensor":
        return self.compare("LessOrEqual", other)

    def cast_values(self, dtype: DTypeLike) -> "Tensor":
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        if dtype == self.dtype:
            return self
        return self.graph.add_node("Cast", [self], dtype, to=element_type)

    def clip_values(self, low: float, high: float) -> "Tensor":
        return self.apply("Clip", low, high)

    def replace_where(self, mask: "Tensor", value: Operand) -> "Tensor":
        return self.graph.add_node("Where", [mask, self.convert_operand(value), self], self.dtype)

    def add_axis(self, axis: int = -1) -> "Tensor":
        return self.apply("Unsqueeze", self.graph.add_constant([axis], np.int64))

    def sum_axis(self, axis: int) -> "Tensor":
        return self.apply("ReduceSum", self.graph.add_constant([axis], np.int64), keepdims=0)

    def take_columns(self, indices: Any) -> "Tensor":
        """Return `self[:, indices]`, for constant `indices`."""
        return self.apply("Gather", self.graph.add_constant(indices, np.int64), axis=1)

    def gather_from(self, table: np.ndarray, axis: int = 0) -> "Tensor":
        """Return `table.take(self, axis)`."""
        return self.graph.add_constant(table).apply("Gather", self.cast_values(np.int64), axis=axis)

    def look_up(self, mapping: Mapping[Any, Any], default: Any) -> "Tensor":
        """Return each value's item in `mapping`, with the dtype of `default`."""
        mapping = mapping or {"" if self.dtype == STRING else 0: default}  # It must have a key.
        defaults = np.array([default])
        keys: dict[str, Any] = {"keys_strings": list(mapping)}
        if self.dtype != STRING:
            keys = {"keys_tensor": np.array(list(mapping), self.dtype)}
        return self.graph.add_node(
            "LabelEncoder",
            [self],
            defaults.dtype,
            domain=ML_DOMAIN,
            values_tensor=np.array(list(mapping.values()), defaults.dtype),
            default_tensor=defaults,
            **keys,
        )

    def compute_ramps(self, knots: np.ndarray) -> "Tensor":
        """Return the fraction of each interval between `knots` that lies below each value.

        Their sum is the value's fractional index among the knots.
        """
        widths = np.diff(knots).clip(1e-300)
        return ((self.cast_values(float).add_axis() - knots[:-1]) / widths).clip_values(0, 1)


def concatenate_tensors(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


def add_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return sum(tensors[1:], start=tensors[0])
