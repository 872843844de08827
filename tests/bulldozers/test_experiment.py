import json

import pandas as pd
import pytest

from fastembed_rf import read_bulldozers, run_bulldozers
from fastembed_rf.cli import main
from tests.bulldozers.support import SALES, build_competition_zip

STAGE_NAMES = [
    "forest_all",
    "forest_pruned",
    "net",
    "forest_embedded",
    "forest_embedded_pruned",
    "blend",
    "estimator",
]


def test_command_without_data_uses_a_synthetic_sample_and_reports_it(capsys):
    assert main(["bulldozers", "--json"]) == 0
    stdout, stderr = capsys.readouterr()
    assert "SYNTHETIC" in stderr
    result = json.loads(stdout)
    assert list(result) == ["rmse", "columns"]
    assert list(result["rmse"]) == STAGE_NAMES
    assert list(result["columns"]) == STAGE_NAMES
    assert result["columns"]["forest_pruned"] < result["columns"]["forest_all"]
    rmse = result["rmse"]
    assert rmse["estimator"] < rmse["blend"] < rmse["forest_embedded"] < rmse["forest_all"]


def test_submission_has_a_price_for_each_test_sale(tmp_path, capsys):
    SALES.to_csv(tmp_path / "TrainAndValid.csv", index=False)
    test_sales = SALES[-200:].iloc[::-1]
    test_sales.drop(columns="SalePrice").to_csv(tmp_path / "Test.csv", index=False)
    flags = ["--data", tmp_path, "--test", tmp_path / "Test.csv", "--submission"]
    assert main(["bulldozers", *map(str, flags), str(tmp_path / "Test.csv")]) == 1
    assert "would overwrite" in capsys.readouterr().err
    assert main(["bulldozers", *map(str, flags), str(tmp_path / "out.csv")]) == 0
    submission = pd.read_csv(tmp_path / "out.csv")
    assert list(submission) == ["SalesID", "SalePrice"]
    assert submission["SalesID"].tolist() == test_sales["SalesID"].tolist()
    assert submission["SalePrice"].corr(test_sales["SalePrice"].reset_index(drop=True)) > 0.5


def test_validation_prices_do_not_affect_training():
    is_validation = pd.to_datetime(SALES["saledate"], format="mixed") >= "2011-11-01"
    first, second = (
        run_bulldozers(SALES.assign(SalePrice=SALES["SalePrice"].mask(is_validation, price)))
        for price in (10, 10**7)
    )
    for name in STAGE_NAMES:
        assert first.stages[name].columns == second.stages[name].columns
        assert first.stages[name].train_rmse == second.stages[name].train_rmse
        assert first.rmse[name] != second.rmse[name]


@pytest.mark.parametrize(
    "name", ["TrainAndValid.csv", "TrainAndValid.csv.gz", "bluebook-for-bulldozers.zip"]
)
def test_data_is_read_from_a_file_or_its_directory(tmp_path, name):
    file_path = tmp_path / name
    if file_path.suffix == ".zip":
        file_path.write_bytes(build_competition_zip())
    else:
        SALES.to_csv(file_path, index=False)
    for path in (file_path, tmp_path):
        pd.testing.assert_frame_equal(
            read_bulldozers(path), SALES, check_dtype=False, check_categorical=False
        )


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        (".", [], "no TrainAndValid.csv"),
        ("truncated.csv.gz", [], "truncated.csv.gz"),
        ("undated.csv", [], "no column 'saledate'"),
        ("valid.csv", ["--valid-from", "2030-01-01"], "another --valid-from"),
    ],
)
def test_invalid_data_or_date_prints_one_line(tmp_path, capsys, name, flags, message):
    SALES.to_csv(tmp_path / "valid.csv", index=False)
    SALES.drop(columns="saledate").to_csv(tmp_path / "undated.csv", index=False)
    (tmp_path / "truncated.csv.gz").write_bytes(b"\x1f\x8b\x08\x00")
    assert main(["bulldozers", "--data", str(tmp_path / name), *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_embeddings_reduce_the_error_on_real_data(real_data_directory):
    rmse = run_bulldozers(real_data_directory / "bulldozers", valid_from="2012-03-15").rmse
    stock_library_rmse = 0.2835  # The same stages with scikit-learn and fastai alone.
    assert rmse["estimator"] < rmse["forest_embedded"]
    assert rmse["forest_embedded"] < rmse["forest_pruned"]
    assert rmse["forest_embedded"] < stock_library_rmse
