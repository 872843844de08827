"""The compiled loops of feature crosses: hashing, factorizing and out-of-fold statistics."""

from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import compile_inline, compile_kernel

# The smoothing of a residual's mean. More favours frequent codes, and less favours rare ones.
SMOOTHING_ROW_COUNT = 3.0
# Of `hash_rows`, on which saved files depend.
FIRST_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
SECOND_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


class SearchRows(NamedTuple):
    """The rows on which crosses are scored, sorted by fold."""

    fold_offsets: np.ndarray  # int64 (fold_count + 1,): each fold's first row, then the row count
    weights: np.ndarray
    residuals: np.ndarray  # (output_count, row_count), with weighted mean 0
    log_counts: np.ndarray  # log(1 + count), for each count up to the row count


@compile_kernel
def hash_rows(columns: np.ndarray, salt: int) -> np.ndarray:
    """Return int32 (2, row_count): a 62-bit hash of float32 `columns`, in non-negative halves.

    `columns` is (column_count, row_count). Saved files depend on this function. It is not
    cryptographic, but each step adds the previous state, so no formula inverts it.
    """
    hashes = np.full(columns.shape[1], salt, np.uint64)
    for column in columns:
        bits = (column + np.float32(0)).view(np.uint32)  # The addition converts -0.0 to 0.0.
        for row in range(len(hashes)):
            state = (hashes[row] ^ np.uint64(bits[row])) * FIRST_MULTIPLIER
            state = (state ^ state >> np.uint64(32)) * SECOND_MULTIPLIER
            hashes[row] += state ^ state >> np.uint64(32)
    halves = np.empty((2, len(hashes)), np.int32)
    for row in range(len(hashes)):
        halves[0, row] = hashes[row] >> np.uint64(33)
        halves[1, row] = hashes[row] & np.uint64(2**31 - 1)
    return halves


@compile_kernel
def factorize_pairs(left_codes: np.ndarray, right_codes: np.ndarray) -> np.ndarray:
    """Return consecutive uint32 codes from 0 for the pairs of uint32 codes."""
    row_count = len(left_codes)
    right_cardinality = np.uint64(_count_codes(right_codes))
    key_count = _count_codes(left_codes) * np.int64(right_cardinality)
    bit_count = int(np.log2(row_count)) + 3
    is_direct = key_count <= 1 << bit_count  # Each key then has its own slot.
    slots = np.zeros(min(int(key_count), 1 << bit_count), np.uint32)  # 1 + code, or 0 if empty
    keys = np.empty(row_count + 1, np.uint64)  # by 1 + code
    codes = np.empty(row_count, np.uint32)
    cardinality = np.uint64(0)
    for row in range(row_count):
        key = left_codes[row] * right_cardinality + right_codes[row]
        slot = key
        if not is_direct:
            slot = key * FIRST_MULTIPLIER >> np.uint64(64 - bit_count)
            while slots[slot] and keys[slots[slot]] != key:
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if not slots[slot]:
            cardinality += np.uint64(1)
            slots[slot] = cardinality
            keys[cardinality] = key
        codes[row] = slots[slot] - 1
    return codes


@compile_kernel
def compute_code_statistics(codes: np.ndarray, rows: SearchRows) -> np.ndarray:
    """Return each row's mean residuals and then its log count, from its code's other folds.

    The shape is (output_count + 1, row_count).
    """
    output_count, row_count = rows.residuals.shape
    statistics = np.empty((output_count + 1, row_count))
    values = np.empty(row_count)
    has_weights = False
    for row in range(row_count):
        values[row] = 1
        has_weights |= rows.weights[row] != 1
    counts = _sum_other_folds(codes, values, rows.fold_offsets)
    total_weights = counts
    if has_weights:
        total_weights = _sum_other_folds(codes, rows.weights, rows.fold_offsets)
    for output in range(output_count):
        for row in range(row_count):
            values[row] = rows.weights[row] * rows.residuals[output, row]
        sums = _sum_other_folds(codes, values, rows.fold_offsets)
        for row in range(row_count):
            statistics[output, row] = sums[row] / (total_weights[row] + SMOOTHING_ROW_COUNT)
    for row in range(row_count):
        statistics[output_count, row] = rows.log_counts[np.uint32(counts[row])]
    return statistics


@compile_kernel
def _sum_other_folds(codes: np.ndarray, values: np.ndarray, fold_offsets: np.ndarray) -> np.ndarray:
    """Return, for each row, the sum of `values` in the earlier and later folds with its code."""
    row_sums = np.zeros(len(codes))
    fold_count = len(fold_offsets) - 1
    cardinality = _count_codes(codes)
    for is_reversed in (False, True):
        code_sums = np.zeros(cardinality)
        for step in range(fold_count):
            fold = fold_count - 1 - step if is_reversed else step
            start = np.uint64(fold_offsets[fold])
            stop = np.uint64(fold_offsets[fold + 1])
            if step > 0:
                for row in range(start, stop):
                    row_sums[row] += code_sums[codes[row]]
            if step < fold_count - 1:
                for row in range(start, stop):
                    code_sums[codes[row]] += values[row]
    return row_sums


@compile_inline
def _count_codes(codes: np.ndarray) -> int:
    """Return `codes.max() + 1`, which is slow to compile."""
    max_code = np.uint32(0)
    for row in range(len(codes)):
        max_code = max(max_code, codes[row])
    return int(np.int64(max_code) + 1)
