import shutil
from functools import cache
from types import SimpleNamespace

import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor
from tests.support import make_shop_sales

# Text that HTML or mathtext would interpret.
MARKUP_CATEGORIES = ["<b>", "$5 to $10", "A&B", r"$\nope$"]
MARKUP_COLUMN = "<i>shop</i> $a_$"


def make_markup_sales(seed, class_names):
    X, y = make_shop_sales(1500, seed, shop_count=8)
    categories = {f"shop {index}": name for index, name in enumerate(MARKUP_CATEGORIES)}
    X["shop"] = X["shop"].replace(categories)
    if class_names:
        y = pd.qcut(y, len(class_names), class_names).astype(str)
    return X.rename(columns={"shop": MARKUP_COLUMN}).assign(constant=1), y.rename("<u>sales")


@pytest.fixture(params=["regression", "log target", "binary", "multiclass"])
def markup_case(request):
    """A model of each task, whose column names, categories and classes contain markup."""
    return fit_markup_case(request.param)


@cache
def fit_markup_case(task):
    class_names = {
        "binary": MARKUP_CATEGORIES[:2],
        "multiclass": [*MARKUP_CATEGORIES, *"abcdefgh"],
    }.get(task)
    X_train, y_train = make_markup_sales(0, class_names)
    X, y = make_markup_sales(1, class_names)
    parameters = {"n_estimators": 15, "time_col": "day", "random_state": 0}
    if class_names:
        model = EmbeddingForestClassifier(**parameters)
    else:
        model = EmbeddingForestRegressor(log_target=task == "log target", **parameters)
    return SimpleNamespace(
        model=model.fit(X_train, y_train),
        X=X,
        y=y,
        X_train=X_train,
        y_train=y_train,
        column=MARKUP_COLUMN,
        categories=MARKUP_CATEGORIES,
    )


@pytest.fixture(scope="session")
def sales_model():
    return EmbeddingForestRegressor(random_state=0).fit(*make_shop_sales(4000))


@pytest.fixture
def graphviz():
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
