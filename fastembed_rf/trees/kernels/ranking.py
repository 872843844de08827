"""Ranking small integers without a comparison sort.

A comparison sort spends its time on mispredicted branches. Counting the smaller keys of each key
has almost none.
"""

from fastembed_rf.common.jit import (
    Pointer,
    compile_inline,
    count_bits,
    count_smaller_keys,
    shift_pointer,
)
from fastembed_rf.trees.kernels.layout import TreeWorkspace

_MAX_PAIRWISE_KEY_COUNT = 48  # Above this, the quadratic comparison is slower than a bitmap.
_PADDING_KEY = 2**31 - 1  # Not smaller than any key.


@compile_inline
def should_compare_pairwise(key_count: int, key_limit: int) -> bool:
    """Whether `rank_keys` compares all pairs of keys. Only then can its ranks have gaps."""
    return key_count <= 8 or (key_count <= _MAX_PAIRWISE_KEY_COUNT and key_limit > 16 * key_count)


@compile_inline
def rank_keys(work: TreeWorkspace, key_count: int, key_limit: int) -> int:
    """Fill `work.key_ranks` with the ranks of `work.keys[:key_count]`.

    Keys lie in [0, key_limit), and equal keys have equal ranks. Return an exclusive upper bound on
    the ranks, which is at most `key_count`.
    """
    keys = work.keys
    ranks = work.key_ranks
    if should_compare_pairwise(key_count, key_limit):
        for lane in range(8):
            keys[key_count + lane] = _PADDING_KEY
        for index in range(key_count):
            rank = count_smaller_keys(keys, keys[index])
            for start in range(8, key_count, 8):
                rank += count_smaller_keys(shift_pointer(keys, start), keys[index])
            ranks[index] = rank
        return key_count
    if (key_limit >> 6) > 4 * key_count:  # Most 64-bit words would be empty: remove those first.
        key_limit = _rank_by_bitmap(work, keys, 6, key_count, key_limit) << 6
        for index in range(key_count):
            ranks[index] = (ranks[index] << 6) | (keys[index] & 63)
        keys = ranks
    return _rank_by_bitmap(work, keys, 0, key_count, key_limit)


@compile_inline
def _rank_by_bitmap(
    work: TreeWorkspace, keys: Pointer, shift: int, key_count: int, key_limit: int
) -> int:
    """Fill `work.key_ranks` with the dense rank of each `key >> shift`; count the distinct ones."""
    bitmap = work.bitmap
    prefix_counts = work.prefix_counts
    max_key = (key_limit - 1) >> shift
    word_count = (max_key >> 6) + 1
    for word in range(word_count):
        bitmap[word] = 0
    for index in range(key_count):
        key = keys[index] >> shift
        bitmap[key >> 6] |= 1 << (key & 63)
    distinct_count = 0
    for word in range(word_count):
        prefix_counts[word] = distinct_count
        distinct_count += count_bits(bitmap[word])
    for index in range(key_count):
        key = keys[index] >> shift
        lower_bits = (1 << (key & 63)) - 1
        work.key_ranks[index] = prefix_counts[key >> 6] + count_bits(bitmap[key >> 6] & lower_bits)
    return distinct_count
