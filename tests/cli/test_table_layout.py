"""Every line of a file is read, skipped with a notice, or named in an error."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

from fastembed_rf.cli.reading import reader
from tests.cli.support import parse_fit_arguments, read_parsed_table

ROWS = [["abc"[index % 3], 50 + index, 100 + 7 * index] for index in range(24)]
HEADER = "shop,area,sales\n"
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
SPECIAL_STRINGS = [
    'say "hi"',
    "a,b",
    "x;y",
    "tab\there",
    "two\nlines",
    "cr\r\nlf",
    "p|q",
    "é ł 日本",
    '12"',
    "NA",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


def read_raw_table(path):
    return pd.concat(reader.TableReader(parse_fit_arguments(path)))


@pytest.mark.parametrize("seed", range(60))
def test_every_line_is_read_or_reported_in_any_dialect(seed, path, capsys, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(reader, "CHUNK_ROW_COUNT", int(rng.choice([3, 37, 50_000])))
    row_count = rng.choice([6, 40, 300])
    text_column_count = rng.integers(1, 4)
    rows = [
        [f"r{index}", str(rng.integers(1, 999)), *rng.choice(SPECIAL_STRINGS, text_column_count)]
        for index in range(row_count)
    ]
    lines = [["id", "amount", *(f"text {index}" for index in range(text_column_count))], *rows]
    end_index = row_count + 9
    optional_lines = [
        (0, ["Quarterly report"]),
        (rng.integers(2, row_count), []),
        (end_index, ["Zusammen", sum(int(row[1]) for row in rows)]),
        (end_index, ["Source: our survey"]),
    ]
    for index, line in optional_lines:
        if rng.random() < 0.5:
            lines.insert(index, line)
    buffer = io.StringIO()
    csv.writer(
        buffer,
        delimiter=str(rng.choice(list(",;\t|"))),
        lineterminator=str(rng.choice(["\n", "\r\n"])),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    ).writerows(lines)
    path.write_bytes(buffer.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))

    table = read_raw_table(path)
    assert table.to_numpy().tolist() == rows
    skipped_row_numbers = set(map(int, re.findall(r"Skipped row (\d+)", capsys.readouterr().out)))
    assert skipped_row_numbers.isdisjoint(table.index)
    assert len(table) + len(skipped_row_numbers) == len(lines) - 1


# Each layout has the file's text, and the expected notice.
LAYOUTS = {
    "quoted with spaces": (re.sub(r"[^,\n]+", r'"\g<0>"', HEADER + BODY).replace(",", ", "), ""),
    "trailing separators": (HEADER + BODY.replace("\n", ",\n"), ""),
    "short rows": (HEADER.replace("\n", ",note\n") + BODY.replace("\n", ",ok\n", 3), ""),
    "row names": (
        HEADER + "".join(f"{index},{line}\n" for index, line in enumerate(BODY.splitlines())),
        "no name",
    ),
    "total": (HEADER + BODY + "Gesamt,1476,4332\n", "row 26"),
    "total and note": (HEADER + BODY + ",61.5,4332\n\nSource: our survey,,\n", "row 28"),
    "unit symbols": (HEADER + ",-,$\n" + BODY, "row 2"),
    "unit names": (HEADER + "name,m2,EUR\n" + BODY, "row 2"),
    "two header rows": (
        ",Measures,sales\nshop,area,,one,two\n" + BODY.replace("\n", ",1,2\n"),
        "one header",
    ),
    "repeated header": (HEADER + BODY.replace("\n", "\n" + HEADER, 1), "repeats the header"),
}


@pytest.mark.parametrize(("text", "notice"), LAYOUTS.values(), ids=LAYOUTS)
def test_table_is_extracted_from_its_layout(text, notice, path, capsys):
    path.write_text(text)
    assert read_parsed_table(path)[["shop", "area", "sales"]].to_numpy().tolist() == ROWS
    stdout = capsys.readouterr().out
    assert notice in stdout
    assert bool(stdout) == bool(notice)


@pytest.mark.parametrize("last_line", ["a,1476,4332", "new,74,268", "new,,268", "a,,"])
def test_last_row_that_could_be_data_is_kept(last_line, path):
    path.write_text(f"{HEADER}{BODY}{last_line}\n")
    assert len(read_raw_table(path)) == 25


def test_first_row_of_missing_markers_is_kept(path):
    path.write_text(f"{HEADER}new,NA,NA\n{BODY}")
    assert len(read_raw_table(path)) == 25


def test_second_header_is_not_read_as_a_class(path):
    body = "no,a,old\nyes,b,young\n" * 12
    path.write_text(f"sales,region,age\nResponse,Response,Response\n{body}")
    assert set(read_parsed_table(path)["sales"]) == {"no", "yes"}
    path.write_text(f"sales,region,age\nBuys?,Where?,How old?\n{body}")
    with pytest.raises(ValueError, match=r"Row 2.*second header"):
        read_parsed_table(path)
    assert len(read_parsed_table(path, "--header-row=1")) == 25


def test_long_field_is_read_in_full(path):
    path.write_text(HEADER + BODY.replace("b,", "x" * 200_000 + ",", 1))
    assert read_parsed_table(path)["shop"].str.len().max() == 200_000
