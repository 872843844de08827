"""Categories are matched by value."""

import datetime as dt
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.data.vocabulary import Vocabulary
from tests.support import make_shop_sales


@pytest.mark.parametrize("is_hashed", [False, True])
@pytest.mark.parametrize("repeat_count", [1, 9])
def test_value_matches_the_only_category_with_its_loose_key(is_hashed, repeat_count):
    vocabulary = Vocabulary(["s3", "09990", "Z\u00fcrich", "ab", "AB", "007", "7"])
    if is_hashed:
        vocabulary = vocabulary.hash_categories(np.arange(7) != 3)
    values = ["S3", "s3 ", 9990, 9990.0, " ZU\u0308RICH", "ab", "AB", "Ab", 7, "007", "07", "s4"]
    codes = vocabulary.encode_values(pd.Series(values * repeat_count, dtype=object))
    assert codes.tolist() == [1, 1, 2, 2, 3, 4, 5, 0, 7, 6, 0, 0] * repeat_count


def test_cached_lookups_match_uncached_ones():
    vocabulary = Vocabulary(["Oslo", 1, True])
    for _ in range(2):
        codes = [vocabulary.encode_value(value) for value in (" OSLO", 1.0, True, "1", "x" * 500)]
        assert codes == [1, 2, 3, 2, 0]


def test_lookup_cache_has_bounded_memory():
    vocabulary = Vocabulary(["Oslo"])
    tracemalloc.start()
    try:
        for index in range(70_000):  # Slightly more than the cache's 65,536 entries.
            vocabulary.encode_value(index)
        for index in range(200):
            vocabulary.encode_value(f"{index:x>10000}")
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 1_000_000
    assert vocabulary.encode_value("oslo") == 1


def test_pickle_omits_the_values_that_were_looked_up():
    vocabulary = Vocabulary(["Oslo"])
    vocabulary.encode_value("Bergen")
    assert b"Bergen" not in pickle.dumps(vocabulary)


@pytest.fixture
def hashed_state():
    vocabulary = Vocabulary([None, "Bern", "Oslo"])
    return vocabulary.hash_categories(np.array([True, False, True])).export_state()


def test_loaded_vocabulary_matches_hashed_categories(hashed_state):
    assert hashed_state["categories"] == [None, "Bern"]
    values = np.array([None, "Bern", "Oslo", "oslo", "Rome"], object)
    assert Vocabulary.load_state(hashed_state).encode_values(values).tolist() == [1, 2, 3, 3, 0]


def test_state_with_too_few_digests_is_rejected(hashed_state):
    hashed_state["hashed"]["digests"] = np.zeros((0, 2), np.uint64)
    with pytest.raises(ValueError, match=r"hashed.digests has shape \(0, 2\), expected \(1, 2\)"):
        Vocabulary.load_state(hashed_state)


@pytest.mark.parametrize(
    ("y", "class_count"),
    [([0, "0", 1, "1"] * 15, 2), (pd.cut(np.arange(60), 3), 3), ([dt.date(2020, 1, 1)] * 60, 1)],
)
def test_classes_are_matched_like_categories_and_can_be_saved(y, class_count, tmp_path):
    X, _ = make_shop_sales(60)
    model = fe.EmbeddingForestClassifier(n_estimators=2, epochs=1).fit(X, y)
    model.save(tmp_path / "model")
    assert len(model.classes_) == class_count
    assert fe.load(tmp_path / "model").predict(X).tolist() == model.predict(X).tolist()
