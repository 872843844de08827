"""Real prediction tasks with fixed splits. Every error is lower-is-better."""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import get_data_directory
from sklearn.metrics import log_loss, roc_auc_score


@dataclass
class Case:
    """Categorical columns of `X` are text, dates are datetimes, the rest are numbers."""

    X: pd.DataFrame
    y: np.ndarray
    train: np.ndarray
    test: np.ndarray
    metric: str  # "rmse", "mape" (of exp(y)), "1-auc" (y is 0 or 1) or "log loss"
    time_col: str | None = None

    @property
    def is_classification(self) -> bool:
        return self.metric in ("1-auc", "log loss")

    def predict_scores(self, model: Any, X: Any) -> np.ndarray:
        """Return numbers, the second class's probability, or every class's, by `metric`."""
        if not self.is_classification:
            return model.predict(X)
        return model.predict_proba(X)[:, 1 if self.metric == "1-auc" else slice(None)]

    def compute_log_loss(self, y_pred: np.ndarray) -> float:
        if y_pred.ndim == 2:
            y_pred = y_pred.clip(1e-7, 1).astype(float)
            y_pred /= y_pred.sum(1, keepdims=True)
        return log_loss(self.y[self.test], y_pred, labels=np.unique(self.y[self.train]))

    def compute_error(self, y_pred: np.ndarray) -> float:
        y = self.y[self.test]
        if self.metric == "log loss":
            return self.compute_log_loss(y_pred)
        if self.metric == "1-auc":
            return float(1 - roc_auc_score(y, y_pred))
        if self.metric == "mape":
            return float(np.abs(np.exp(y_pred - y) - 1).mean())
        return float(np.sqrt(np.mean((y_pred - y) ** 2)))


def convert_to_strings(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return frame.astype(dict.fromkeys(columns, str))


def split_by_mask(is_train: np.ndarray | pd.Series) -> tuple[np.ndarray, np.ndarray]:
    mask = np.asarray(is_train)
    return np.flatnonzero(mask), np.flatnonzero(~mask)


def split_randomly(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    return split_by_mask(np.random.default_rng(0).random(row_count) < 0.8)


def read_first_fold(name: str, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    with gzip.open(get_data_directory() / name / "folds.json.gz") as file:
        return split_by_mask(np.isin(np.arange(1, row_count + 1), json.load(file)[0]))


def load_bulldozers() -> Case:
    frame = pd.read_csv(
        get_data_directory() / "bulldozers/TrainAndValid_subset.csv.gz", low_memory=False
    )
    frame["saledate"] = pd.to_datetime(frame.saledate, format="mixed")
    y = np.log(frame.pop("SalePrice").to_numpy(float))
    splits = split_by_mask(frame.saledate < "2012-03-15")
    return Case(convert_to_strings(frame, ["ModelID"]), y, *splits, "rmse", "saledate")


def load_rossmann() -> Case:
    """Guo & Berkhahn's inputs and 200,000 draws from the earliest 90% of rows, less repeats."""
    frame = pd.read_parquet(get_data_directory() / "rossmann/train_clean.parquet").query(
        "Sales > 0"
    )
    frame = frame.sort_values(["Date", "Store"]).merge(
        pd.read_csv(get_data_directory() / "rossmann/store_states.csv"), how="left"
    )
    frame = frame.assign(Year=frame.Date.dt.year, Month=frame.Date.dt.month, Day=frame.Date.dt.day)
    X = convert_to_strings(
        frame[["Store", "State", "DayOfWeek", "Year", "Month", "Day", "Promo"]], ["Store"]
    )
    cutoff = int(0.9 * len(frame))
    train = np.unique(np.random.default_rng(123).integers(0, cutoff, 200_000))
    y = np.log(frame.Sales.to_numpy(float))
    return Case(X, y, train, np.arange(cutoff, len(frame)), "mape")


def load_spotify() -> Case:
    frame = pd.read_csv(get_data_directory() / "spotify/spotify.csv.gz").select_dtypes("number")
    y = frame.pop("danceability").to_numpy()
    frame = convert_to_strings(frame, ["artist_id", "album_id", "playlist_id", "subgenre_id"])
    return Case(frame, y, *read_first_fold("spotify", len(frame)), "rmse")


def load_wages() -> Case:
    frame = pd.read_csv(get_data_directory() / "wages/wages.csv.gz")
    y = frame.pop("ln_wage").to_numpy()
    return Case(
        convert_to_strings(frame, ["idcode"]), y, *read_first_fold("wages", len(frame)), "rmse"
    )


def load_employee_salaries() -> Case:
    path = get_data_directory() / "employee_salaries/employee_salaries.csv.gz"
    frame = pd.read_csv(path, parse_dates=["date_first_hired"])
    y = np.log(frame.pop("current_annual_salary").to_numpy())
    return Case(frame, y, *split_randomly(len(frame)), "rmse")


def load_kick() -> Case:
    frame = pd.read_csv(get_data_directory() / "kick/training.zip", parse_dates=["PurchDate"]).drop(
        columns="RefId"
    )
    y = frame.pop("IsBadBuy").to_numpy()
    splits = split_by_mask(frame.PurchDate < "2010-09-01")
    return Case(convert_to_strings(frame, ["BYRNO", "VNZIP1"]), y, *splits, "1-auc", "PurchDate")


def load_amazon_access() -> Case:
    frame = pd.read_csv(get_data_directory() / "amazon_access/train.csv.gz")
    y = frame.pop("ACTION").to_numpy()
    return Case(frame.astype(str), y, *split_randomly(len(frame)), "1-auc")


def load_adult() -> Case:
    names = (
        "age workclass fnlwgt education education_num marital_status occupation relationship "
        "race sex capital_gain capital_loss hours_per_week native_country income"
    ).split()
    train, test = (
        pd.read_csv(
            get_data_directory() / f"adult/adult-{part}.csv.gz", names=names, skipinitialspace=True
        )
        for part in ("train", "test")
    )
    frame = pd.concat([train, test], ignore_index=True).dropna(subset="income")
    y = frame.pop("income").str.startswith(">").to_numpy(int)
    return Case(frame, y, *split_by_mask(frame.index < len(train)), "1-auc")


def load_indexed_table(directory_name: str, name: str, entry: dict[str, Any]) -> Case:
    frame = pd.read_parquet(get_data_directory() / directory_name / f"{name}.parquet")
    y = frame.pop("target").to_numpy()
    is_test = frame.pop("is_test").to_numpy()
    if entry["metric"] != "rmse":
        y = np.unique(y, return_inverse=True)[1]
    return Case(frame, y, *split_by_mask(~is_test), entry["metric"], entry["time_col"])


def list_indexed_cases(directory_name: str) -> dict[str, Callable[[], Case]]:
    """Return the tasks that a data directory's `index.json` lists."""
    index = json.loads((get_data_directory() / directory_name / "index.json").read_bytes())
    return {name: partial(load_indexed_table, directory_name, name, index[name]) for name in index}


def list_cases() -> dict[str, Callable[[], Case]]:
    """Return the 22 main tasks."""
    return FIRST_CASES | list_indexed_cases("tables")


FIRST_CASES: dict[str, Callable[[], Case]] = {
    "bulldozers": load_bulldozers,
    "rossmann": load_rossmann,
    "spotify": load_spotify,
    "wages": load_wages,
    "employee_salaries": load_employee_salaries,
    "kick": load_kick,
    "amazon_access": load_amazon_access,
    "adult": load_adult,
}
