import numpy as np
import pytest

from fastembed_rf.features.tokens.tokenizer import MAX_CHARACTER_COUNT, tokenize_texts


def compute_hashes(text):
    _, hashes = tokenize_texts([text])
    return set(hashes.tolist())


def test_hashes_match_those_in_released_models():
    hashes = compute_hashes("D6 h")
    assert len(hashes) == 15
    assert sum(hashes) == 24084390010


@pytest.mark.parametrize("text", ["Crème-BRÛLÉE!", "  creme, brulee", "ｃｒｅｍｅ brulee"])  # noqa: RUF001
def test_case_accents_and_punctuation_are_ignored(text):
    assert compute_hashes(text) == compute_hashes("creme brulee")


@pytest.mark.parametrize("text", ["", " ?! "])
def test_text_without_letters_has_no_tokens(text):
    assert compute_hashes(text) == set()


def test_unpaired_surrogate_is_accepted():
    assert compute_hashes("\ud800 a") >= compute_hashes("a")


def test_appending_a_word_keeps_the_earlier_tokens():
    assert compute_hashes("D6H") < compute_hashes("D6H-II")


def test_text_is_truncated_at_the_character_limit():
    prefix = "a " * (MAX_CHARACTER_COUNT // 2 - 1)
    assert compute_hashes(prefix + "xy") != compute_hashes(prefix + "xz")
    assert compute_hashes(prefix + "xyy") == compute_hashes(prefix + "xyz" * 10**6)


@pytest.mark.parametrize("seed", range(3))
def test_tokens_are_distinct_and_independent_of_other_texts(seed):
    rng = np.random.default_rng(seed)
    texts = []
    for code_point_limit in rng.choice([128, 0x500, 0xA000, 0x110000], 40):
        code_points = rng.integers(code_point_limit, size=rng.choice([1, 9, 2500]))
        texts.append("".join(map(chr, code_points)))
    offsets, hashes = tokenize_texts(texts)
    for text, text_hashes in zip(texts, np.split(hashes, offsets[1:-1])):
        assert sorted(text_hashes) == sorted(compute_hashes(text))
