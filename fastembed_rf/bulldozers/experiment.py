"""The blog post's experiment: loading the data, running the stages, and scoring them."""

# A missing file or a failed download is reported before these slow imports.
__lazy_modules__ = ["fastembed_rf.bulldozers.stages", "fastembed_rf.helpers.forests"]

import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fastembed_rf.bulldozers.data import (
    DATA_DIRECTORY,
    find_data_file,
    read_bulldozers,
    read_test_sales,
)
from fastembed_rf.bulldozers.download import download_competition
from fastembed_rf.bulldozers.sample import synthetic_bulldozers
from fastembed_rf.bulldozers.stages import StageRunner
from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.data.columns import require_columns
from fastembed_rf.helpers.forests import r_mse

VALID_FROM = "2011-11-01"
_SYNTHETIC_DATA_NOTICE = (
    "No Bulldozers file was found, so this runs on a SYNTHETIC sample: its errors do not apply to "
    "real sales. Use --download or --data PATH for the real file."
)


class Stage(NamedTuple):
    """One model of the experiment. Errors are RMSE of the log price."""

    columns: list[str]
    train_rmse: float
    valid_rmse: float
    seconds: float


@dataclass
class Experiment:
    """The result of `run_bulldozers`."""

    synthetic: bool
    stages: dict[str, Stage] = field(default_factory=dict)
    dropped: dict[str, pd.DataFrame] = field(default_factory=dict)  # By feature selection stage.
    submission: pd.DataFrame | None = None

    @property
    def rmse(self) -> dict[str, float]:
        """Each stage's validation error."""
        return {name: stage.valid_rmse for name, stage in self.stages.items()}

    @property
    def columns(self) -> dict[str, int]:
        """Each stage's number of columns; the blend has those of its forest."""
        return {name: len(stage.columns) for name, stage in self.stages.items()}

    def __repr__(self) -> str:
        table = pd.DataFrame(self.stages.values(), list(self.stages), Stage._fields)
        table = table.assign(columns=self.columns)
        text = table.round({"train_rmse": 4, "valid_rmse": 4, "seconds": 1}).to_string()
        return f"{text}\n(synthetic data)" if self.synthetic else text


def run_bulldozers(
    data: str | Path | pd.DataFrame | None = None,
    *,
    download: bool = False,
    test: str | Path | pd.DataFrame | None = None,
    valid_from: str = VALID_FROM,
    random_state: int = 0,
    verbose: bool = True,
) -> Experiment:
    """Run the blog post's experiment, from an ordinal-encoded forest to a blend with a network.

    The stages are a forest, feature selection, a neural network, a forest on its embeddings, more
    feature selection and the blend. The last stage, `estimator`, is this library's default
    regressor on the same rows.

    Parameters
    ----------
    data : str, path or DataFrame, default None
        Kaggle's TrainAndValid.csv, compressed or not, its zip file or its directory. By default
        ``data/`` is searched, and a synthetic sample is used if the file is not there.
    download : bool, default False
        Whether to download it from Kaggle into ``data/`` if it is not there. Nothing else in this
        library accesses the internet.
    test : str, path or DataFrame, default None
        Kaggle's Test.csv, compressed or not, or the competition's zip file. The stage `blend`
        predicts its prices.
    valid_from : str, default "2011-11-01"
        The first day of the validation rows, which are used only for scoring.
    random_state : int, default 0
        The seed.
    verbose : bool, default True
        Whether to show progress in a terminal or a notebook.

    Returns
    -------
    Experiment
        It prints as a table. `rmse` and `columns` give each stage's validation error and number
        of columns, and `dropped` the columns that each feature selection stage removed. With
        `test`, `submission` has the columns `SalesID` and `SalePrice`.
    """
    if data is not None and download:
        raise ValueError("Pass either data or download=True, not both.")
    if data is None:
        data = find_data_file(DATA_DIRECTORY)
    if data is None and download:
        data = download_competition(DATA_DIRECTORY)
    experiment = Experiment(synthetic=data is None)
    if data is None:
        print(_SYNTHETIC_DATA_NOTICE, file=sys.stderr)
        data = synthetic_bulldozers()
    elif not isinstance(data, pd.DataFrame):
        data = read_bulldozers(data)
    test_sales = None if test is None else _read_test_sales(test, data)
    runner = StageRunner(data, valid_from, random_state, verbose)
    with create_progress_bar("", verbose, runner.stages.items()) as progress_bar:
        for name, run_stage in progress_bar:
            progress_bar.set_description(name)
            start_time = time.perf_counter()
            columns, predictions = run_stage()
            train_rmse, valid_rmse = (
                r_mse(predictions[row_indices], runner.y[row_indices])
                for row_indices in (runner.training_indices, runner.validation_indices)
            )
            seconds = time.perf_counter() - start_time
            experiment.stages[name] = Stage(columns, train_rmse, valid_rmse, seconds)
    experiment.dropped = runner.removals
    if test_sales is not None:
        prices = runner.predict_prices(test_sales).round(2)
        experiment.submission = pd.DataFrame(
            {"SalesID": test_sales["SalesID"], "SalePrice": prices}
        )
    return experiment


def _read_test_sales(test: Any, sales: pd.DataFrame) -> pd.DataFrame:
    frame = test if isinstance(test, pd.DataFrame) else read_test_sales(Path(test))
    columns = [name for name in sales.columns if name != "SalePrice"]
    require_columns(frame, dict.fromkeys(["SalesID", *columns]), "which Test.csv has")
    return frame
