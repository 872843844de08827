import os

import numpy as np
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
from tests.support import run_python

SALES = make_sales_table()
SALES_CSV = format_csv(SALES)


def test_fit_prints_its_choices_and_predict_writes_escaped_class_probabilities(tmp_path, capsys):
    frame = SALES.assign(sales=np.where(SALES["sales"] > 1000, "=high", "low"))
    frame["id"] = ["=1+1", "@x", "-5", "\t=y", *frame["id"][4:]]
    frame.rename(columns={"id": "+id"}).to_csv(tmp_path / "a.csv", index=False)
    assert run_fit(tmp_path / "a.csv", tmp_path / "m", "--report", tmp_path / "r.html") == 0
    stdout = capsys.readouterr().out
    for text in ("classification, 2 classes", "category: +id, shop", "date: day", "plain forest"):
        assert text in stdout
    assert "plain forest" in (tmp_path / "r.html").read_text("utf-8")
    assert load(tmp_path / "m").model_.embeddings["shop"].counts.sum() == len(frame)

    output = predict_file(tmp_path / "m", tmp_path / "a.csv", "--keep", "+id")
    assert list(output.columns) == ["'+id", "probability_=high", "probability_low", "prediction"]
    assert output["'+id"][:4].tolist() == ["'=1+1", "'@x", "-5", "'\t=y"]
    assert ((output["prediction"] == "'=high") == (output["probability_low"] < 0.5)).all()


def test_flags_resolve_ambiguous_values(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("é;n;day;sales\n1;1.234;01/02/2024;3\n2;2.500;03/04/2024;TBD\n", "cp1252")
    flags = ["--encoding=cp1252", "--decimal=,", "--dayfirst", "--na=TBD", "--cat=é"]
    rows = read_parsed_table(path, *flags).to_numpy().tolist()
    assert rows == [["1", 1234, pd.Timestamp("2024-02-01"), 3]]


def replace_value(column, value):
    """Return the sales as CSV, with `value` in row 6 of the file."""
    frame = SALES.astype(str)
    frame.loc[4, column] = value
    return format_csv(frame)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (replace_value("price", "ask"), "", "'price' holds numbers, but has 'ask' in row 6"),
        (replace_value("price", "ask"), "", "in --cat. To treat such values as missing"),
        (replace_value("price", "12,5"), "", "mixes decimal points and decimal commas"),
        (replace_value("price", "inf"), "", "'price' is infinite in 1 row"),
        (format_csv(SALES.assign(sales=None)), "", "'sales' is missing in every row"),
        (format_csv(SALES.assign(sales=SALES["sales"].map("{} kg".format))), "", "unit 'kg'"),
        (replace_value("sales", "0"), "--log-target", "--loss poisson instead of --log-target"),
        (replace_value("day", "soon"), "", "'day' should hold dates"),
        (format_csv(SALES.assign(day="01/02/2024")), "", "--dayfirst, --monthfirst or"),
        ("a;sales\n1.234;1\n", "", "--decimal . or --decimal ,"),
        ('a,sales\n"1,234",1\n', "", "--decimal . or --decimal ,"),
        (SALES_CSV, "--loss huber", "'tweedie', 'gamma', not 'huber'"),
        (SALES_CSV, "--loss poisson --log-target", "--loss poisson already works on a log scale"),
        (SALES_CSV + "Total,,9,,9\n", "", "looks like a total"),
        (SALES_CSV + "r,1,2,3,4,5\n", "", "row 302 has more fields"),
        (SALES_CSV + "r,1,2,3,4,5,6,7\n", "", "row 302 has more fields"),
        (SALES_CSV.replace("r4,", '"12 inch,'), "", "a quote in row 6 is never closed"),
        (
            SALES_CSV.replace("r4,", '"a,').replace("r9,", '"b,'),
            "",
            "a quote in row 6 is not closed until a later row",
        ),
        (format_csv(SALES[:0]), "", "no rows"),
        (SALES_CSV.replace("id,", "valid_from,"), "--drop no", "'valid_from'"),
        (SALES_CSV.replace("price", "shop"), "", "Duplicate column names: 'shop'"),
        (format_csv(SALES.assign(copy=SALES["sales"])), "", "'copy' is the target"),
        (SALES_CSV, "--target cost", "no column 'cost'"),
        (SALES_CSV, "--weight price --drop price", "must name different columns"),
        (format_csv(make_sales_table(4)), "", "too few"),
        (SALES_CSV.replace("r9,", "é,").encode("cp1252"), "", "--encoding"),
        (SALES_CSV.encode("utf-16"), "", "--encoding"),
        ("", "", "is empty"),
        (SALES_CSV, "--out {}", "would overwrite"),
        (SALES_CSV, "--out {}.missing/m", "directory is missing"),
    ],
    ids=lambda value: "" if len(value) > 60 else None,
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    tmp_path, capsys, content, flags, message
):
    path = tmp_path / "a.csv"
    content = content if isinstance(content, bytes) else content.encode()
    path.write_bytes(content)
    assert run_fit(path, tmp_path / "m", *flags.format(path).split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == content


def test_fit_overwrites_a_model_but_not_a_table(tmp_path, capsys):
    content = format_csv(SALES[:24]).encode()
    training_path = tmp_path / "train.csv"
    other_path = tmp_path / "test.csv"
    training_path.write_bytes(content)
    other_path.write_bytes(content)
    assert run_fit(training_path, tmp_path / "m") == 0
    assert run_fit(training_path, tmp_path / "m") == 0
    assert run_fit(training_path, other_path) == 1
    assert run_fit(training_path, tmp_path / "m", "--report", other_path) == 1
    assert capsys.readouterr().err.count("contains other data") == 2
    assert other_path.read_bytes() == content


def test_help_imports_neither_numpy_nor_pandas():
    code = """
import sys, contextlib
from fastembed_rf.cli import main
with contextlib.suppress(SystemExit):
    main(["fit", "--help"])
assert not {"numpy", "pandas"} & set(sys.modules)
"""
    assert "--time-col" in run_python(code)


def test_model_and_report_are_saved_when_graphviz_fails(tmp_path, monkeypatch):
    SALES.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "dot").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert run_fit(tmp_path / "a.csv", tmp_path / "m", "--report", tmp_path / "r.html") == 0
    assert load(tmp_path / "m").n_features_in_ == 4
    assert "plain forest" in (tmp_path / "r.html").read_text("utf-8")


def test_stdout_escapes_characters_that_its_encoding_lacks(tmp_path, monkeypatch):
    SALES[:40].rename(columns={"price": "z\u0142oty"}).to_csv(tmp_path / "a.csv", index=False)
    with open(tmp_path / "log", "w", encoding="cp1252") as log:
        monkeypatch.setattr("sys.stdout", log)
        assert run_fit(tmp_path / "a.csv", tmp_path / "m") == 0
    assert r"z\u0142oty" in (tmp_path / "log").read_text("cp1252")
