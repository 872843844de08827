"""The numba decorators of this package, and the intrinsics that its kernels use."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastembed_rf.common.kernel_cache import compile_with_cache

Pointer = Any
"""The address of an array's first element, inside compiled code. Index it as a flat array."""


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return compile_with_cache(function, nogil=True, error_model="numpy")


def compile_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only compiled code calls, and inline it into its callers."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", forceinline=True, **options)


@compile_inline
def draw_random_bits(state: Pointer) -> int:
    """Advance `state[0]`, a uint64, by Knuth's congruential generator; return its high 32 bits."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.int64(state[0] >> np.uint64(32)))


@intrinsic
def get_pointers(_: Any, arrays: Any) -> Any:
    """Return the tuple `arrays` with each C-contiguous array replaced by a `Pointer`.

    Arrays passed between compiled functions are reference-counted atomically and test every index
    for a negative sign; in the tree kernel that costs more than the arithmetic.
    """
    array_types = {
        index: member for index, member in enumerate(arrays) if isinstance(member, types.Array)
    }
    if any(array_type.layout != "C" for array_type in array_types.values()):
        return None
    member_types = [
        types.CPointer(member.dtype) if index in array_types else member
        for index, member in enumerate(arrays)
    ]
    result_type = types.BaseTuple.from_types(member_types, getattr(arrays, "instance_class", None))

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = [builder.extract_value(args[0], index) for index in range(len(member_types))]
        for index, array_type in array_types.items():
            values[index] = context.make_array(array_type)(context, builder, values[index]).data
        return context.make_tuple(builder, result_type, values)

    return result_type(arrays), generate_code


@intrinsic
def shift_pointer(_: Any, pointer: Any, offset: Any) -> Any:
    """Return `pointer` advanced by `offset` elements."""

    def generate_code(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.gep(args[0], args[1:])

    return pointer(pointer, types.int64), generate_code


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """Return the number of set bits in a 64-bit word."""

    def generate_code(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate_code


@intrinsic
def prefetch_address(_: Any, pointer: Any) -> Any:
    """Start to load the cache line at `pointer`, which need not be a valid address."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.bitcast(args[0], cgutils.voidptr_t)
        int32 = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], signature)
        # The flags are: for reading, with maximum locality, into the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])
        return context.get_dummy_value()

    return types.void(pointer), generate_code


@intrinsic
def add_triple(_: Any, pointer: Any, first: Any, second: Any, third: Any) -> Any:
    """Add (first, second, third, 0) to four adjacent doubles, in one SIMD instruction."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector_type = ir.VectorType(ir.DoubleType(), 4)
        address = builder.bitcast(args[0], vector_type.as_pointer())
        current = builder.load(address, align=8)
        total = builder.fadd(current, _build_vector(builder, vector_type, args[1:]))
        builder.store(total, address, align=8)
        return context.get_dummy_value()

    return types.void(pointer, types.float64, types.float64, types.float64), generate_code


@intrinsic
def copy_four_floats(_: Any, destination: Any, source: Any) -> Any:
    """Copy four adjacent float32s, as one SIMD vector."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer_type = ir.VectorType(ir.FloatType(), 4).as_pointer()
        values = builder.load(builder.bitcast(args[1], pointer_type), align=4)
        builder.store(values, builder.bitcast(args[0], pointer_type), align=4)
        return context.get_dummy_value()

    return types.void(types.CPointer(types.float32), types.CPointer(types.float32)), generate_code


@intrinsic
def add_four_floats(_: Any, destination: Any, source: Any) -> Any:
    """Add four adjacent float32s to those at `destination`, in one SIMD instruction."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer_type = ir.VectorType(ir.FloatType(), 4).as_pointer()
        addresses = [builder.bitcast(pointer, pointer_type) for pointer in args]
        total = builder.fadd(*(builder.load(address, align=4) for address in addresses))
        builder.store(total, addresses[0], align=4)
        return context.get_dummy_value()

    return types.void(types.CPointer(types.float32), types.CPointer(types.float32)), generate_code


@intrinsic
def count_smaller_keys(_: Any, pointer: Any, key: Any) -> Any:
    """Count the values below `key` among eight adjacent int32s, in one SIMD comparison."""

    def generate_code(_: Any, builder: Any, __: Any, args: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(32), 8)
        keys = builder.load(builder.bitcast(args[0], vector_type.as_pointer()), align=4)
        repeated_key = _build_vector(builder, vector_type, [args[1]] * 8)
        is_smaller = builder.icmp_signed("<", keys, repeated_key)
        bit_mask = builder.bitcast(is_smaller, ir.IntType(8))
        return builder.ctpop(builder.zext(bit_mask, ir.IntType(64)))

    return types.int64(pointer, types.int32), generate_code


def _build_vector(builder: Any, vector_type: Any, elements: Any) -> Any:
    """Build an LLVM vector of `elements`, padded with zeros."""
    vector = ir.Constant(vector_type, [0] * vector_type.count)
    for lane, element in enumerate(elements):
        vector = builder.insert_element(vector, element, ir.IntType(32)(lane))
    return vector
