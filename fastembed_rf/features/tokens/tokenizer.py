"""Tokenising text in any script into words, word bigrams and character n-grams.

Saved models depend on these tokens, so they must never change.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np

from fastembed_rf.common.jit import compile_inline, compile_kernel
from fastembed_rf.common.parallel import generate_batches
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.vocabulary import factorize_strings
from fastembed_rf.features.tokens.hashing import combine_hash, compute_token_hash
from fastembed_rf.features.tokens.tfidf import TokenSets

MAX_CHARACTER_COUNT = 2000  # The rest of a text is ignored, which bounds the time per row.
MAX_NGRAM_CHARACTER_COUNT = 120  # N-grams come from this prefix. A long text has enough words.
MAX_NGRAM_LENGTH = 4  # The minimum is 2, and a space counts as a character.
BATCH_TEXT_COUNT = 2048  # A larger batch has less call overhead, and larger temporary arrays.
SLOT_BIT_COUNT = 13  # The table that finds duplicates has about twice the maximum token count.
SLOT_COUNT = 2**SLOT_BIT_COUNT
SPACE = ord(" ")
SEPARATOR, ACCENT, LETTER, SYMBOL = range(4)  # character classes


def tokenize_values(values: ColumnValues) -> TokenSets:
    """Tokenise each distinct value of a column once. Case and accents make no difference."""
    set_indices, texts = factorize_strings(values)
    return TokenSets(set_indices, *tokenize_texts(texts))


def tokenize_texts(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `offsets` and `hashes` of a `TokenSets` with one set per text."""
    offsets = np.zeros(len(texts) + 1, np.int64)
    hashes = np.empty(0, np.uint32)
    for batch in generate_batches(len(texts), BATCH_TEXT_COUNT):
        normalized_texts = [_normalize_text(text) for text in texts[batch]]
        encoded_texts = "".join(normalized_texts).encode("utf-32-le", "surrogatepass")
        code_points = np.frombuffer(encoded_texts, np.int32)
        lengths = np.array([len(text) for text in normalized_texts], np.int64)
        ngram_lengths = np.minimum(lengths, MAX_NGRAM_CHARACTER_COUNT) + 2
        max_token_count = (2 * lengths + MAX_NGRAM_LENGTH * ngram_lengths).sum()
        start = offsets[batch.start]
        hashes.resize(start + max_token_count, refcheck=False)  # Concatenating would need a copy.
        token_counts = _write_tokens(code_points, lengths, hashes[start:])
        offsets[batch.start + 1 : batch.stop + 1] = start + token_counts.cumsum()
    return offsets, hashes[: offsets[-1]]


def _normalize_text(text: str) -> str:
    decomposed_text = unicodedata.normalize("NFKD", text[: 2 * MAX_CHARACTER_COUNT])
    return decomposed_text.casefold()[:MAX_CHARACTER_COUNT]


@compile_inline
def _classify_character(code: int) -> int:
    """Classify by code point ranges, which unlike `unicodedata` are the same in every Python."""
    if code < 0xC0:
        return LETTER if 48 <= code <= 57 or 97 <= code <= 122 else SEPARATOR
    if 0x300 <= code < 0x370 or 0xFE00 <= code < 0xFE10:
        return ACCENT
    if 0x2000 <= code < 0x2600 or 0x3000 <= code < 0x3005 or 0x3008 <= code < 0x3020:
        return SEPARATOR
    if code in (0x60C, 0x61B, 0x61F, 0x964, 0x965):  # Arabic and Indic punctuation
        return SEPARATOR
    is_symbol = 0x2600 <= code < 0x2800 or 0x3400 <= code < 0xA000 or code >= 0x1F000
    return SYMBOL if is_symbol else LETTER


@compile_kernel
def _write_tokens(code_points: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write the token hashes of concatenated texts to `out`, and return each text's token count.

    Chinese has no spaces, so each ideograph is a word, as is an emoji. Thai and other scripts
    without spaces are covered by the character n-grams.
    """
    token_counts = np.empty_like(lengths)
    slots = np.full(SLOT_COUNT, -1, np.int64)
    # The start of a text, with a leading space, and with one space for each run of separators.
    prefix = np.full(MAX_NGRAM_CHARACTER_COUNT + 2, SPACE, np.int64)
    text_start = 0
    end = 0
    for text in range(len(lengths)):
        text_stop = text_start + lengths[text]
        start = end
        prefix_length = 1
        word_state = 0
        previous_word_state = 0
        previous_class = SEPARATOR
        for index in range(text_start, text_stop + 1):
            code = np.int64(code_points[index]) if index < text_stop else SPACE
            character_class = _classify_character(code)
            if character_class == ACCENT:
                continue
            if word_state and (character_class != LETTER or previous_class == SYMBOL):
                end = _append_token(compute_token_hash(word_state, False), out, start, end, slots)
                if previous_word_state:
                    bigram = combine_hash(previous_word_state, word_state)
                    end = _append_token(compute_token_hash(bigram, False), out, start, end, slots)
                previous_word_state = word_state
                word_state = 0
            is_separator = character_class == SEPARATOR
            if not is_separator:
                word_state = combine_hash(word_state, code)
            if prefix_length < len(prefix) and not (is_separator and previous_class == SEPARATOR):
                prefix[prefix_length] = SPACE if is_separator else code
                prefix_length += 1
            previous_class = character_class
        for ngram_start in range(prefix_length):
            ngram_state = combine_hash(1, prefix[ngram_start])
            for index in range(ngram_start + 1, min(ngram_start + MAX_NGRAM_LENGTH, prefix_length)):
                ngram_state = combine_hash(ngram_state, prefix[index])
                end = _append_token(compute_token_hash(ngram_state, True), out, start, end, slots)
        token_counts[text] = end - start
        text_start = text_stop
    return token_counts


@compile_inline
def _append_token(token_hash: int, out: np.ndarray, start: int, end: int, slots: np.ndarray) -> int:
    """Append `token_hash` unless `out[start:end]` has it, and return the new end.

    `slots` is an open-addressing table of indices into `out`. Those below `start` count as empty.
    """
    slot = token_hash >> (32 - SLOT_BIT_COUNT)
    while slots[slot] >= start:
        if out[slots[slot]] == token_hash:
            return end
        slot = (slot + 1) % SLOT_COUNT
    slots[slot] = end
    out[end] = token_hash
    return end + 1
