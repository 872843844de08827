"""The hash function of tokens. Saved models depend on it, so it must never change."""

import numpy as np

from fastembed_rf.common.jit import compile_inline

MULTIPLIER = 0x2545F4914F6CDD1D
INCREMENT = 0x632BE59BD9B4E019


@compile_inline
def combine_hash(state: int, value: int) -> int:
    """Return the hash state after appending `value`. Products wrap at 64 bits."""
    bits = (np.int64(state) ^ np.int64(value)) * MULTIPLIER + INCREMENT
    return int(bits ^ ((bits >> 29) & 0x7FFFFFFFF))


@compile_inline
def compute_token_hash(state: int, is_ngram: bool) -> int:
    """Finalise `state` to 32 bits, of which the lowest marks a character n-gram."""
    return ((combine_hash(state, 0) >> 32) & 0xFFFFFFFE) | is_ngram
