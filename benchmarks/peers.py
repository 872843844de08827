"""The peer libraries, at the settings behind `peers.jsonl`."""

from typing import Any

import numpy as np
import pandas as pd
from cases import Case
from catboost_process import call_with_catboost
from common import time_call
from serving import measure_serving
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder


def encode_columns(case: Case) -> tuple[pd.DataFrame, list[str]]:
    """Date parts, training-set category codes (0 if unseen or missing), median-filled numbers."""
    columns = {}
    categorical = []
    for name, column in case.X.items():
        if pd.api.types.is_datetime64_any_dtype(column):
            for part in ("year", "month", "day", "day_of_week", "day_of_year"):
                columns[f"{name}_{part}"] = getattr(column.dt, part)
            if column.dt.hour.nunique() > 1:
                columns[f"{name}_hour"] = column.dt.hour + column.dt.minute / 60
            columns[f"{name}_days"] = (column - pd.Timestamp(0)).dt.days
        elif pd.api.types.is_numeric_dtype(column):
            columns[name] = column.astype(float).fillna(column.iloc[case.train].median())
        else:
            levels = pd.Index(sorted(column.iloc[case.train].dropna().unique()))
            columns[name] = levels.get_indexer(column) + 1
            categorical.append(name)
    return pd.DataFrame(columns), categorical


def build_text_features(case: Case, categorical: list[str]) -> dict[str, pd.Series]:
    """The columns of many categories with several words, as CatBoost takes text."""
    return {
        f"{name}_text": case.X[name].fillna("").astype(str).str.lower().astype(object)
        for name in categorical
        if case.X[name].nunique() > 200
        if case.X[name].dropna().astype(str).str.count(r"\s+").mean() >= 0.5
    }


def build_peer_input(peer: str, case: Case) -> tuple[pd.DataFrame, list[str]]:
    """The columns that a peer is given, and those of them that are categories."""
    X, categorical = encode_columns(case)
    if peer == "catboost with text":
        return X.assign(**build_text_features(case, categorical)), categorical
    return case.X if peer == "skrub" else X, categorical


def make_forest(case: Case, tree_count: int = 100) -> Any:
    estimator_class = RandomForestClassifier if case.is_classification else RandomForestRegressor
    return estimator_class(
        tree_count, max_features=0.5, min_samples_leaf=5, n_jobs=-1, random_state=0
    )


def make_encoded_pipeline(encoder: Any, categorical: list[str], model: Any) -> Any:
    columns = make_column_transformer((encoder, categorical), remainder="passthrough")
    return make_pipeline(columns, model)


def make_target_encoder(case: Case) -> TargetEncoder:
    np.random.seed(0)
    return TargetEncoder(target_type="binary" if case.is_classification else "continuous")


def evaluate_peer(peer: str, case: Case, with_serving: bool = False) -> dict[str, float]:
    """Return a peer's fit seconds and test errors, and optionally its serving measures."""
    if peer.startswith("catboost"):
        return call_with_catboost(evaluate_in_process, peer, case, with_serving)
    return evaluate_in_process(peer, case, with_serving)


def evaluate_in_process(peer: str, case: Case, with_serving: bool) -> dict[str, float]:
    X, categorical = build_peer_input(peer, case)
    seconds, model = time_call(fit_peer, peer, case, X, categorical)
    return {"fit": seconds} | evaluate_model(model, case, X.iloc[case.test], with_serving)


def evaluate_model(
    model: Any, case: Case, X_test: pd.DataFrame, with_serving: bool
) -> dict[str, float]:
    predictions = case.predict_scores(model, X_test)
    measures = {"error": case.compute_error(predictions)}
    if case.is_classification:
        measures["log loss"] = case.compute_log_loss(predictions)
    return measures | (measure_serving(model, X_test) if with_serving else {})


def fit_peer(peer: str, case: Case, X: pd.DataFrame, categorical: list[str]) -> Any:
    """Fit on the training rows of `X`, the result of `build_peer_input`."""
    if peer == "lightgbm":
        return fit_lightgbm(case, X, categorical)
    X = X.iloc[case.train]
    y = case.y[case.train]
    if peer == "skrub":
        from skrub import tabular_pipeline

        return tabular_pipeline("classifier" if case.is_classification else "regressor").fit(X, y)
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator_class = CatBoostClassifier if case.is_classification else CatBoostRegressor
    columns = {"cat_features": categorical, "text_features": [*X.select_dtypes(object)]}
    return estimator_class(**columns, verbose=0, allow_writing_files=False).fit(X, y)


def select_validation_rows(case: Case, period: int) -> np.ndarray:
    """Return a mask of one training row in `period`: the latest ones, if there is a time."""
    if not case.time_col:
        return case.train % period == 0
    times = case.X[case.time_col].iloc[case.train]
    return ((times > times.quantile(1 - 1 / period)) | (times == times.max())).to_numpy()


def fit_lightgbm(case: Case, X: pd.DataFrame, categorical: list[str], **options: Any) -> Any:
    """Its tree count is chosen on a tenth of the training rows."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    estimator_class = LGBMClassifier if case.is_classification else LGBMRegressor
    model = estimator_class(
        n_estimators=3000, learning_rate=0.05, num_leaves=63, verbose=-1, **options
    )
    X = X.iloc[case.train]
    y = case.y[case.train]
    is_validation = select_validation_rows(case, 10)
    stopping = {
        "eval_set": [(X[is_validation], y[is_validation])],
        "callbacks": [early_stopping(50, verbose=False)],
    }
    model.fit(X[~is_validation], y[~is_validation], categorical_feature=categorical, **stopping)
    model.set_params(n_estimators=model.best_iteration_)
    return model.fit(X, y, categorical_feature=categorical)
