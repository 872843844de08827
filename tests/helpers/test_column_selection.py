import numpy as np
import pandas as pd
import pytest

from fastembed_rf import cluster_columns, drop_out_of_domain, drop_redundant, drop_unimportant
from tests.support import make_shop_sales


@pytest.mark.parametrize("extra_columns", [{}, {"constant": 1.0}])
def test_dendrogram_joins_a_column_and_its_negation_at_similarity_one(extra_columns):
    x = np.random.default_rng(0).random(50)
    frame = pd.DataFrame({"x": x, **extra_columns, "negated": -x})
    ax = cluster_columns(frame)
    assert max(min(line.get_xdata()) for line in ax.lines) == 1
    assert {text.get_text() for text in ax.get_yticklabels()} == set(frame)


def test_unimportant_columns_are_dropped_and_a_useful_id_is_kept():
    X, y = make_shop_sales(4000, shop_count=400)
    kept, dropped = drop_unimportant(X.assign(constant=1, rare=np.arange(4000) < 9), y)
    assert {"shop", "price", "size", "day"} <= set(kept)
    assert {"constant", "rare"} <= set(dropped["column"])
    assert (dropped["error"] <= 1.01 * dropped["unpruned_error"]).all()


def test_removal_that_exceeds_the_tolerance_is_reverted():
    X, y = make_shop_sales(2000)
    assert {"shop", "price"} <= set(drop_unimportant(X, y, threshold=0.5).kept)
    assert drop_unimportant(X, y, threshold=0.3, tolerance=9).kept == ["shop"]


def test_equivalent_columns_are_redundant_regardless_of_code_order():
    X, y = make_shop_sales(3000)
    shop_ids = np.random.default_rng(0).permutation(60)[pd.factorize(X["shop"])[0]]
    X = X.assign(id=shop_ids, discount=-X["price"], constant=0)
    kept, dropped = drop_redundant(X, y, tolerance=0.1)
    assert len(dropped) == 2
    assert "id" not in kept
    assert len({"price", "discount"} & set(kept)) == 1
    assert "100.0% like shop" in dropped["reason"].tolist()


def test_independent_high_cardinality_ids_are_not_redundant():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.permutation(4000) // 2 for name in "ab"})
    assert drop_redundant(X, rng.random(4000), tolerance=9).kept == ["a", "b"]


def test_columns_listed_together_are_kept_as_one():
    X, y = make_shop_sales(2000)
    X = X.assign(e0=X.pop("price"), e1=0.0)
    assert "e1" in drop_unimportant(X, y, together={"e": ["e0", "e1"]}).kept


def test_drifting_column_is_dropped_unless_it_predicts_the_target():
    X, y = make_shop_sales(3000)
    days = X.pop("day")
    X["serial"] = days.rank(method="first")
    y = y - (days.dt.day_of_week >= 5)
    assert drop_out_of_domain(X, y, days).dropped["column"].tolist() == ["serial"]
    assert "serial" in drop_out_of_domain(X, y + X["serial"] / 300, days).kept
