"""Fit and predict on synthetic rows of 200 words each, and print the seconds of both."""

import json
import sys

import numpy as np
import pandas as pd
from common import time_call

from fastembed_rf import EmbeddingForestRegressor

row_count = int(sys.argv[1])
rng = np.random.default_rng(0)
words = np.array(
    ["".join(rng.choice([*"etaoinshrdlucmfw"], rng.integers(3, 10))) for _ in range(50_000)], object
)
cumulative_frequencies = np.cumsum(1 / np.arange(5, len(words) + 5))
word_effects = rng.normal(size=len(words))
texts = []
y = []
for _ in range(row_count):
    word_indices = cumulative_frequencies.searchsorted(cumulative_frequencies[-1] * rng.random(200))
    texts.append(" ".join(words[word_indices]))
    y.append(word_effects[word_indices].sum())
X = pd.DataFrame({"text": texts})
del texts
fit_seconds, model = time_call(EmbeddingForestRegressor(random_state=0).fit, X, y)
assert model.column_kinds_ == {"text": "words"}
predict_seconds, _ = time_call(model.predict, X)
print(json.dumps({"fit seconds": fit_seconds, "predict seconds": predict_seconds}))
