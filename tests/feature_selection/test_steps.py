"""The errors that a selection records, on synthetic rows."""

import numpy as np
import pandas as pd

from fastembed_rf.crossfit.subset_scorer import build_subset_scorer
from fastembed_rf.feature_selection.steps import start_selection
from fastembed_rf.training.prepare import prepare_training_data


def test_only_validated_removals_have_errors():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=["x", "untested", "tested"])
    data = prepare_training_data(X, 3 * X["x"] + rng.normal(size=500), classify=False, seed=0)
    scorer = build_subset_scorer(data, n_jobs=1)
    selection = start_selection([scorer], tolerance=0.2)
    selection = selection.remove_features("unimportant", {"untested": "noise"})
    assert selection.try_removal("unimportant", {"x": "signal"}) is None
    untested, tested = selection.try_removal("unimportant", {"tested": "noise"}).removals
    assert np.isnan(untested.error)
    assert tested.error == scorer.score_subset(["x"]).error
    assert tested.unpruned_error == scorer.score_subset(X.columns).error
