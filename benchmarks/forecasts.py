"""Rolling backtests on four real tables, beside seasonal naive and LightGBM with lag features.

python benchmarks/forecasts.py
"""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from accuracy import fit_model, get_seeds
from cases import Case, list_cases
from common import (
    compute_geometric_mean,
    get_data_directory,
    print_table,
    run_benchmarks,
    time_call,
)

HORIZON = pd.Timedelta(weeks=12)
YEAR = pd.Timedelta(weeks=52)
WINDOW_WEEK_COUNTS = (1, 4, 13, 52)


class Task(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    time_col: str
    series_columns: list[str]
    origins: list[str]
    horizon: pd.Timedelta = HORIZON


def load_rossmann() -> Task:
    """The log of the sales on open days, with what is known in advance."""
    frame = pd.read_parquet(get_data_directory() / "rossmann/train_clean.parquet")
    frame = frame[frame["Sales"] > 0].reset_index(drop=True)
    X = frame[["Store", "Date", "Promo", "SchoolHoliday", "StoreType", "Assortment"]]
    y = np.log(frame["Sales"].to_numpy(float))
    origins = ["2014-11-17", "2015-02-09", "2015-05-04"]
    return Task(X.astype({"Store": str}), y, "Date", ["Store"], origins)


def list_tasks() -> Iterator[tuple[str, Task]]:
    for name, series_columns, origins, horizon in (
        ("walmart", ["Store", "Dept"], ["2011-11-01", "2012-02-01", "2012-08-01"], HORIZON),
        (
            "grocery_demand",
            ["product_id"],
            ["2017-07-10", "2017-09-04", "2017-10-30"],
            HORIZON / 1.5,
        ),
        ("bike_sharing", [], ["2012-04-24", "2012-07-17", "2012-10-09"], HORIZON),
    ):
        case = list_cases()[name]()
        assert case.time_col
        yield name, Task(case.X, case.y, case.time_col, series_columns, origins, horizon)
    yield "rossmann", load_rossmann()


def split_task(task: Task, origin: str) -> Case:
    ages = task.X[task.time_col] - pd.Timestamp(origin)
    is_past = ages < pd.Timedelta(0)
    test = np.flatnonzero(~is_past & (ages < task.horizon))
    return Case(task.X, task.y, np.flatnonzero(is_past), test, "rmse", task.time_col)


def encode_series(task: Task) -> np.ndarray:
    if not task.series_columns:
        return np.zeros(len(task.y), int)
    return task.X.groupby(task.series_columns).ngroup().to_numpy()


def look_up_past(task: Task, case: Case, lags: pd.Timedelta | pd.Series) -> np.ndarray:
    """Return each row's series' target at `lags` before it, or NaN if that is no training row."""
    series = encode_series(task)
    times = task.X[task.time_col]
    past = pd.Series(task.y, pd.MultiIndex.from_arrays([series, times])).iloc[case.train]
    return past.reindex(pd.MultiIndex.from_arrays([series, times - lags])).to_numpy()


def predict_seasonal_naive(task: Task, case: Case) -> np.ndarray:
    """The value 52 weeks earlier; else that of the last week; else the series' last value."""
    times = task.X[task.time_col]
    week = pd.Timedelta(weeks=1)
    weeks_ahead = np.ceil((times - times.iloc[case.train].max()) / week)
    series = encode_series(task)
    order = case.train[times.iloc[case.train].argsort().to_numpy()]
    last_values = pd.Series(task.y[order]).groupby(series[order]).last().reindex(series)
    y_pred = pd.Series(look_up_past(task, case, YEAR))
    y_pred = y_pred.fillna(pd.Series(look_up_past(task, case, weeks_ahead * week)))
    y_pred = y_pred.fillna(pd.Series(last_values.to_numpy()))
    return y_pred.fillna(task.y[case.train].mean()).to_numpy()[case.test]


def predict_lightgbm(task: Task, case: Case) -> np.ndarray:
    """One direct model. Each training row has the features of a random earlier origin."""
    times = task.X[task.time_col]
    end = times.iloc[case.train].max()
    weeks = np.ceil((times - end) / pd.Timedelta(weeks=1)).astype(int).to_numpy()
    leads = np.random.default_rng(0).integers(1, task.horizon.days // 7 + 1, len(weeks))
    leads = np.where(weeks > 0, weeks, leads)
    series = encode_series(task)
    training_rows = pd.DataFrame({"y": task.y, "week": weeks, "series": series}).iloc[case.train]
    weekly = training_rows.pivot_table("y", "week", "series")
    weekly = weekly.reindex(range(weeks.min() - 70, 1), columns=range(series.max() + 1))

    def look_up_weeks(table: pd.DataFrame, lags: np.ndarray) -> np.ndarray:
        return table.to_numpy()[(weeks - lags - table.index[0]).clip(0, len(table) - 1), series]

    X = task.X.drop(columns=task.time_col).assign(lead=leads)
    X = X.astype(dict.fromkeys(X.select_dtypes(["str", "object", "category"]), "category"))
    for part in ("year", "month", "day", "dayofweek", "dayofyear", "hour"):
        X[part] = getattr(times.dt, part)
    X["week"] = times.dt.isocalendar()["week"].astype(int)
    for window in WINDOW_WEEK_COUNTS:
        X[f"mean_{window}"] = look_up_weeks(weekly.rolling(window, 1).mean(), leads)
    X["last_year_mean_4"] = look_up_weeks(weekly.rolling(4, 1).mean(), leads + 52)
    for lag in (51, 52, 53):
        X[f"lag_{lag}"] = look_up_past(task, case, pd.Timedelta(weeks=lag))
    X["last_week"] = look_up_past(task, case, pd.to_timedelta(7 * pd.Series(leads), "D").values)
    X["growth"] = X["mean_4"] - X["last_year_mean_4"]

    is_early = weeks[case.train] <= -(task.horizon.days // 7)
    fit_indices, stop_indices = case.train[is_early], case.train[~is_early]
    model = lightgbm.LGBMRegressor(
        n_estimators=2000, learning_rate=0.05, num_leaves=63, random_state=0, verbose=-1
    )
    model.fit(
        X.iloc[fit_indices],
        task.y[fit_indices],
        eval_set=[(X.iloc[stop_indices], task.y[stop_indices])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    model.set_params(n_estimators=model.best_iteration_)
    return model.fit(X.iloc[case.train], task.y[case.train]).predict(X.iloc[case.test])


def evaluate_forecast(task: Task, case: Case, seed: int) -> dict[str, float]:
    seconds, model = time_call(partial(fit_model, case, random_state=seed))
    X_test = task.X.iloc[case.test]
    interval = model.predict_interval(X_test)
    y_true = task.y[case.test]
    is_covered = (interval["lower"] <= y_true) & (y_true <= interval["upper"])
    series = encode_series(task)
    levels = pd.Series(task.y[case.train]).groupby(series[case.train]).mean()
    is_small = np.isin(series[case.test], levels.index[levels <= levels.quantile(1 / 3)])
    error = case.compute_error(model.predict(X_test))
    untimed_model = fit_model(case, time_col=None, random_state=seed)
    return {
        "ours": error,
        "over untimed": error / case.compute_error(untimed_model.predict(X_test)),
        "coverage": is_covered.mean(),
        "smallest third": is_covered[is_small].mean(),
        "seconds": seconds,
    }


def benchmark_backtests() -> None:
    """Print the mean RMSE of the seeds at each origin, and the coverage of 90% intervals.

    "over untimed" is the worst seed's RMSE over that of the same seed without `time_col`.
    """
    rows = {}
    for name, task in list_tasks():
        for origin in task.origins:
            case = split_task(task, origin)
            results = pd.DataFrame([evaluate_forecast(task, case, seed) for seed in get_seeds()])
            rows[f"{name} {origin}"] = {
                **results.mean(),
                "worst seed": results["ours"].max(),
                "over untimed": results["over untimed"].max(),
                "seasonal naive": case.compute_error(predict_seasonal_naive(task, case)),
                "lightgbm": case.compute_error(predict_lightgbm(task, case)),
            }
    table = print_table(rows)
    for peer in ("seasonal naive", "lightgbm"):
        print(f"Over {peer}: {compute_geometric_mean(table['ours'] / table[peer]):.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(backtests=benchmark_backtests)
