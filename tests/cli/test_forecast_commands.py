"""`backtest`, `evaluate` and `fit --valid-from`."""

import pandas as pd
import pytest

from fastembed_rf import explain, load
from fastembed_rf.plotting.text import format_number
from tests.cli.support import make_sales_table, run_cli, run_fit

FLAGS = ("--time-col", "day", "--preset", "fast")


@pytest.fixture
def data_path(tmp_path):
    make_sales_table().to_csv(tmp_path / "sales.csv", index=False)
    return tmp_path / "sales.csv"


def test_backtest_writes_its_errors_and_its_plot(data_path, tmp_path, capsys):
    outputs = ("--out", tmp_path / "errors.csv", "--plot", tmp_path / "plot.png")
    splits = ("--horizon", "2M", "--splits", 2)
    assert run_cli("backtest", data_path, "--target", "sales", *FLAGS, *splits, *outputs) == 0
    errors = pd.read_csv(tmp_path / "errors.csv")
    assert errors["method"].tolist() == ["this model", "naive", "seasonal naive"] * 2
    assert format_number(errors["RMSE"][0]) in capsys.readouterr().out
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--time-col"),
        ((*FLAGS, "--horizon", "12"), "--horizon 12 must be"),
        ((*FLAGS, "--splits", "50"), "--splits 50 leave"),
        ((*FLAGS, "--out", "errors.xyz"), "must end in .csv"),
    ],
)
def test_invalid_backtest_names_the_flag(data_path, capsys, flags, message):
    assert run_cli("backtest", data_path, "--target", "sales", *flags) == 1
    assert message in capsys.readouterr().err


def test_valid_from_chooses_the_validation_rows(data_path, tmp_path, capsys):
    assert run_fit(data_path, tmp_path / "model", *FLAGS, "--valid-from", "2021-03-01") == 0
    output = capsys.readouterr().out
    later_count = (make_sales_table()["day"] >= "2021-03-01").sum()
    assert f"to validate on {later_count} others" in output
    assert "seasonal naive" in output
    assert run_fit(data_path, tmp_path / "model", *FLAGS, "--valid-from", "2031-03-01") == 1
    assert "choose another --valid-from" in capsys.readouterr().err
    assert run_fit(data_path, tmp_path / "model", "--valid-from", "2021-03-01") == 1
    assert "--time-col" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_evaluate_prints_the_errors_of_compare(sales_model_path, tmp_path, capsys, options):
    table = make_sales_table()
    table.to_csv(tmp_path / "test.csv", index=False, **options)
    capsys.readouterr()
    assert run_cli("evaluate", sales_model_path, tmp_path / "test.csv", "--target", "SALES") == 0
    metrics = explain.compare(load(sales_model_path), table, table["sales"])
    output = capsys.readouterr().out
    assert metrics.to_string(float_format=format_number) in output
    assert "The 90% intervals hold" in output


def test_evaluate_names_a_missing_target(sales_model_path, data_path, capsys):
    assert run_cli("evaluate", sales_model_path, data_path, "--target", "revenue") == 1
    assert "--target" in capsys.readouterr().err
