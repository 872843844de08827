"""Fit the default estimator on a synthetic table: large_table.py ROWS CATEGORIES WORDS CLASSES.

WORDS is the number of words in each row's title, and CLASSES is 0 for a regression.
"""

import json
import sys

import numpy as np
import pandas as pd
from common import compute_error, time_call

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor

TEST_ROW_COUNT = 10_000

row_count, id_count, word_count, class_count = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.random((row_count, 5)), columns=list("abcde"))
y = rng.normal(0, 0.3, row_count)
y += np.sin(6 * X["a"]) + X["b"] * X["c"]
for name, cardinality in (("id", id_count), ("store", 1000), ("kind", 20)):
    codes = rng.integers(0, cardinality, row_count)
    X[name] = pd.Categorical.from_codes(codes, [f"{name} {code}" for code in range(cardinality)])
    y += rng.normal(0, 0.5, cardinality)[codes]
words = pd.Series(["".join(rng.choice([*"abdefgiklmnoprstu"], 6)) for _ in range(5000)])
word_effects = rng.normal(0, 0.3, len(words))
for _ in range(word_count):
    codes = (len(words) * rng.random(row_count) ** 2).astype(int)
    X["title"] = X.get("title", "") + words[codes].reset_index(drop=True) + " "
    y += word_effects[codes]
if class_count:  # In 70% of the rows, the store determines the class.
    follows_store = rng.random(row_count) < 0.7
    y = np.where(follows_store, X["store"].cat.codes, rng.integers(0, 1000, row_count))
    y %= class_count

estimator_class = EmbeddingForestClassifier if class_count else EmbeddingForestRegressor
estimator_class().fit(X[:200], y[:200])  # Import and load the compiled code.
model = estimator_class(random_state=0)
seconds, _ = time_call(model.fit, X[TEST_ROW_COUNT:], y[TEST_ROW_COUNT:])
error = compute_error(model.predict(X[:TEST_ROW_COUNT]), y[:TEST_ROW_COUNT])
print(json.dumps({"fit seconds": seconds, "error (the minimum is 0.3)": error}))
