"""The same table gives the same values in every supported format and locale."""

import gzip
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fastembed_rf import load
from tests.cli.support import (
    format_csv,
    make_sales_table,
    predict_file,
    read_parsed_table,
    run_fit,
)

SALES = make_sales_table()
SALES_CSV = format_csv(SALES)
SMALL_TABLE = pd.DataFrame(
    [["abc"[index % 3], 50 + index, 100 + 7 * index] for index in range(24)],
    columns=["shop", "area", "sales"],
)
SMALL_ROWS = SMALL_TABLE.to_numpy().tolist()


def format_french_price(price):
    return f"{price:_.2f} €".replace("_", "\u202f").replace(".", ",")


def write_titled_workbook(path):
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame([["Sales report"]]).to_excel(workbook, header=False, index=False)
        SALES.to_excel(workbook, startrow=2, index=False)


def write_zip_file(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", SALES_CSV)


TEXT_FILES = {
    "tabs.tsv": format_csv(SALES, sep="\t"),
    "pipes.txt": format_csv(SALES, sep="|"),
    "german.csv": format_csv(SALES, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "quoted_commas.csv": format_csv(SALES, decimal=","),
    "windows.csv": "\ufeff" + format_csv(SALES, lineterminator="\r\n", date_format="%m/%d/%Y"),
    "title.csv": "Sales, 2021\n\n" + SALES_CSV,
    "padded_title.csv": "Sales report,,,,\n,,,,\n" + SALES_CSV,
    "empty_rows.csv": SALES_CSV.replace("\nr5,", "\n\n,,,,\n  \nr5,") + ",,,,\n\n",
    "trailing_commas.csv": SALES_CSV.replace("\n", ",\n"),
    "spaces.csv": SALES_CSV.replace(",", ", "),
    "money.csv": format_csv(SALES.assign(price=SALES["price"].map("${:,.2f}".format))),
    "french.csv": format_csv(SALES.assign(price=SALES["price"].map(format_french_price)), sep=";"),
    "month_names.csv": format_csv(SALES, date_format="%d %b %Y"),
}
BINARY_FILE_WRITERS = {
    "compressed.csv.gz": lambda path: path.write_bytes(gzip.compress(SALES_CSV.encode())),
    "compressed.zip": write_zip_file,
    "typed.parquet": SALES.to_parquet,
    "workbook.xlsx": write_titled_workbook,
}


@pytest.mark.parametrize("name", [*TEXT_FILES, *BINARY_FILE_WRITERS])
def test_file_variant_gives_the_original_values_and_predictions(sales_model_path, tmp_path, name):
    path = tmp_path / name
    if name in TEXT_FILES:
        path.write_bytes(TEXT_FILES[name].encode())
    else:
        BINARY_FILE_WRITERS[name](path)
    pd.testing.assert_frame_equal(read_parsed_table(path), SALES, check_dtype=False)
    output = predict_file(sales_model_path, path, "--keep", "id")
    assert list(output.columns) == ["id", "prediction"]
    assert output["id"].tolist() == SALES["id"].tolist()
    np.testing.assert_allclose(output["prediction"], load(sales_model_path).predict(SALES))


def write_workbook(path, rows):
    """Write `rows` to a workbook that also has a hidden sheet and a sheet of notes."""
    workbook = openpyxl.Workbook()
    for row in [list(SMALL_TABLE), *rows]:
        workbook.active.append(row)
    hidden_sheet = workbook.create_sheet("lookup")
    hidden_sheet.append([1, 2])
    hidden_sheet.append([3, 4])
    hidden_sheet.sheet_state = "hidden"
    notes_sheet = workbook.create_sheet("Read me", 0)
    notes_sheet.append(["Prices in euros"])
    notes_sheet.append(["Ask the office"])
    workbook.save(path)
    return path


@pytest.mark.parametrize("flags", [[], ["--decimal=,"]])
def test_numeric_cell_is_not_parsed_again(tmp_path, flags):
    path = write_workbook(tmp_path / "a.xlsx", [["a", 2.125, 1], [" b ", "3,5", 2], *SMALL_ROWS])
    table = read_parsed_table(path, *flags)
    assert set(table["shop"]) == set("abc")
    assert table["area"][:3].tolist() == [2.125, 3.5, 50]


def test_error_cells_and_unevaluated_formulas_are_missing_and_reported(tmp_path, capsys):
    rows = [*SMALL_ROWS, ["a", "#DIV/0!", 1], ["b", "=B2*2", 2]]
    table = read_parsed_table(write_workbook(tmp_path / "a.xlsx", rows))
    assert table["area"].isna().tolist() == [False] * 24 + [True] * 2
    stdout = capsys.readouterr().out
    assert "1 cell with the error #DIV/0!, at 'B26'" in stdout
    assert re.search("no stored.*B27", stdout)


def test_workbook_with_only_a_header_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="no rows"):
        read_parsed_table(write_workbook(tmp_path / "a.xlsx", []))


def test_workbook_with_a_truncated_sheet_is_rejected(tmp_path, capsys):
    with (
        zipfile.ZipFile(write_workbook(tmp_path / "a.xlsx", [])) as original,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as corrupt,
    ):
        for name in original.namelist():
            content = original.read(name)
            corrupt.writestr(name, content[:-30] if "sheet2" in name else content)
    assert run_fit(tmp_path / "b.xlsx", tmp_path / "m") == 1
    assert "as a workbook" in capsys.readouterr().err


def test_zip_file_must_contain_exactly_one_table(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("data/", "data/README.txt", "__MACOSX/data/._a.csv"):
            archive.writestr(name, "")
        archive.writestr("data/a.csv", format_csv(SMALL_TABLE))
    assert read_parsed_table(path).to_numpy().tolist() == SMALL_ROWS
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", format_csv(SMALL_TABLE[:0]))
    with pytest.raises(ValueError, match=r"2 tables \('data/a.csv', 'b.csv'\)"):
        read_parsed_table(path)


def test_parquet_parts_are_read_in_natural_order(tmp_path):
    for index in range(12):
        SMALL_TABLE[2 * index : 2 * index + 2].to_parquet(tmp_path / f"part.{index}.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read_parsed_table(tmp_path).to_numpy().tolist() == SMALL_ROWS


def test_parquet_partition_directories_become_a_column(tmp_path):
    SMALL_TABLE.to_parquet(tmp_path, partition_cols=["shop"])
    table = read_parsed_table(tmp_path).sort_values("area")
    assert table[list(SMALL_TABLE)].to_numpy().tolist() == SMALL_ROWS
