import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestRegressor


def test_poisson_predictions_match_the_weighted_total():
    # The weighted mean count is 7.4, and the unweighted one is 5. The weights are fractional,
    # since integer weights would be expanded into rows of weight 1.
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=600)})
    sample_weight = np.tile([0.9, 0.1], 300)
    counts = rng.poisson(np.tile([8.0, 2.0], 300))
    model = EmbeddingForestRegressor(loss="poisson", n_estimators=10, random_state=0)
    y_pred = model.fit(X, counts, sample_weight=sample_weight).predict(X)
    assert sample_weight @ y_pred == pytest.approx(sample_weight @ counts, rel=1e-3)
