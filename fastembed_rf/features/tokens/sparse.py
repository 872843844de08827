"""Vectorised products of a sparse matrix with a few dense columns."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastembed_rf.common.jit import compile_kernel, get_pointers, shift_pointer


class CsrMatrix(NamedTuple):
    """A float32 matrix in compressed sparse row format, cheaper to construct than SciPy's."""

    values: np.ndarray
    column_indices: np.ndarray
    row_offsets: np.ndarray  # where each row starts in the other two, and where the last one ends
    column_count: int

    @property
    def row_count(self) -> int:
        return len(self.row_offsets) - 1

    def multiply_dense(self, dense: np.ndarray) -> np.ndarray:
        out = np.zeros((self.row_count, dense.shape[1]), np.float32)
        _accumulate_product(self.values, self.column_indices, self.row_offsets, dense, out, False)
        return out

    def multiply_transposed(self, dense: np.ndarray) -> np.ndarray:
        out = np.zeros((self.column_count, dense.shape[1]), np.float32)
        _accumulate_product(self.values, self.column_indices, self.row_offsets, out, dense, True)
        return out

    def take_rows(self, row_indices: np.ndarray) -> "CsrMatrix":
        matrix = self.to_scipy()[row_indices]
        return CsrMatrix(
            matrix.data,
            matrix.indices.astype(np.int32, copy=False),
            matrix.indptr.astype(np.int64),
            self.column_count,
        )

    def to_scipy(self) -> csr_array:
        arrays = (self.values, self.column_indices, self.row_offsets)
        return csr_array(arrays, (self.row_count, self.column_count))


@compile_kernel
def _accumulate_product(
    values: np.ndarray,
    column_indices: np.ndarray,
    row_offsets: np.ndarray,
    by_column: np.ndarray,
    by_row: np.ndarray,
    is_transposed: bool,
) -> None:
    """Do `by_row += matrix @ by_column`, or `by_column += matrix.T @ by_row` if transposed."""
    value_pointer, index_pointer, by_column_pointer = get_pointers(
        (values, column_indices, by_column)
    )
    width = by_row.shape[1]
    for row in range(len(by_row)):
        (row_vector,) = get_pointers((by_row[row],))
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            column_vector = shift_pointer(by_column_pointer, index_pointer[entry] * width)
            value = value_pointer[entry]
            source = row_vector if is_transposed else column_vector
            destination = column_vector if is_transposed else row_vector
            for index in range(width):
                destination[index] += value * source[index]
