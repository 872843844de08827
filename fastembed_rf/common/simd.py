"""A vector of float32 lanes for compiled code. LLVM maps it to the CPU's SIMD registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE_COUNT = 16  # Two AVX2 registers, one of AVX-512, or four of NEON.

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_FLOAT_POINTER = types.CPointer(types.float32)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("FloatVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


@intrinsic
def load_vector(_: Any, pointer: Any, offset: Any) -> Any:
    def generate_code(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load(_get_vector_address(builder, *args), align=4)

    return _VECTOR(_FLOAT_POINTER, types.int64), generate_code


@intrinsic
def store_vector(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[2], _get_vector_address(builder, *args[:2]), align=4)
        return context.get_dummy_value()

    return types.void(_FLOAT_POINTER, types.int64, _VECTOR), generate_code


@intrinsic
def add_product(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """Return `total + factor * vector` for a scalar `factor`, fused if the CPU can."""

    def generate_code(_: Any, builder: Any, __: Any, args: Any) -> Any:
        signature = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANE_COUNT}f32"
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        return builder.call(function, [_broadcast_scalar(builder, args[1]), args[2], args[0]])

    return _VECTOR(_VECTOR, types.float32, _VECTOR), generate_code


@intrinsic
def clip_vector(_: Any, vector: Any, lower_bound: Any) -> Any:
    """Return the maximum of each lane and the scalar `lower_bound`."""

    def generate_code(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bounds = _broadcast_scalar(builder, args[1])
        return builder.select(builder.fcmp_ordered(">", args[0], bounds), args[0], bounds)

    return _VECTOR(_VECTOR, types.float32), generate_code


def _get_vector_address(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _LLVM_VECTOR.as_pointer())


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    int32 = ir.IntType(32)
    vector = builder.insert_element(ir.Constant(_LLVM_VECTOR, None), scalar, int32(0))
    first_lanes = ir.Constant(ir.VectorType(int32, LANE_COUNT), None)
    return builder.shuffle_vector(vector, vector, first_lanes)
