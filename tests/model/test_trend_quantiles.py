import numpy as np
import pandas as pd

from fastembed_rf import EmbeddingForestRegressor


def test_interval_width_is_proportional_to_a_multiplicative_trend():
    # The target is uniform within 20% of its mean, so a 90% interval spans 0.9 * 0.4 of the mean.
    rng = np.random.default_rng(0)
    days = np.arange(1500) // 5
    means = 10 + days / 5
    X = pd.DataFrame({"day": days})
    y = means * rng.uniform(0.8, 1.2, len(X))
    model = EmbeddingForestRegressor(
        loss="poisson", time_col="day", n_estimators=10, random_state=0
    )
    interval = model.fit(X, y).predict_interval(X, coverage=0.9)
    relative_widths = (interval["upper"] - interval["lower"]) / means
    np.testing.assert_allclose(relative_widths.groupby(days // 100).mean(), 0.36, rtol=0.25)
