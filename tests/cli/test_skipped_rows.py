"""Rows of a file that are not data: each is skipped with its number, or refused with it."""

import signal
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
from openpyxl.styles import Font

from tests.cli.support import read_parsed_table

SALES = np.random.default_rng(0).integers(10, 99, 36)
HEADER = "shop,units,sales"
ROWS = [f"s{index // 6},{index + 3},{value}" for index, value in enumerate(SALES)]
TOTAL = f"{sum(range(3, 39))},{SALES.sum()}"


def build_subtotal(start):
    return f"Subtotal,{sum(range(start + 3, start + 9))},{SALES[start : start + 6].sum()}"


LAYOUTS = {
    "comments": (["# exported, by a, program", HEADER, *ROWS[:9], "# checked", *ROWS[9:]], 12),
    "long footer": ([HEADER, *ROWS, *(f"Note {index} on the data,," for index in range(30))], 67),
    "total first": ([HEADER, f"All shops,{TOTAL}", *ROWS], 2),
    "subtotals": (
        [HEADER, *(row for i in range(0, 36, 6) for row in [*ROWS[i : i + 6], build_subtotal(i)])],
        8,
    ),
    "no target": ([HEADER, *ROWS[:4], "s1,5,", *ROWS[4:]], 6),
    "placeholder": ([HEADER, *ROWS[:4], "s1,5,-9999.0", *ROWS[4:]], 6),
}


@pytest.mark.parametrize(("lines", "row_number"), LAYOUTS.values(), ids=LAYOUTS)
def test_other_rows_are_skipped_with_their_number(lines, row_number, tmp_path, capsys):
    (path := tmp_path / "sales.csv").write_text("\n".join(lines))
    assert read_parsed_table(path, "--na=-9999")["sales"].tolist() == SALES.tolist()
    assert f"Skipped row {row_number}" in capsys.readouterr().out


def test_values_that_resemble_comments_or_totals_are_kept(tmp_path):
    rows = [*ROWS, "#12,40,17", "Total Wine,41,23", *ROWS[:3]]
    (path := tmp_path / "sales.csv").write_text("\n".join([HEADER, *rows]))
    assert len(read_parsed_table(path)) == len(rows)


def test_drop_removes_every_column_of_a_repeated_name(tmp_path):
    lines = [f"{HEADER},remark,remark", *(f"{row},a,b" for row in ROWS)]
    (path := tmp_path / "sales.csv").write_text("\n".join(lines))
    assert read_parsed_table(path, "--drop=remark").columns.tolist() == HEADER.split(",")


@pytest.mark.parametrize(("encoding", "suggestion"), [("utf-8", "cp1252"), ("cp1252", "utf-16")])
def test_invalid_byte_is_reported_with_its_row(encoding, suggestion, tmp_path):
    content = "\n".join([HEADER, *ROWS[:19], "caf?,1,2", *ROWS[19:]]).encode()
    (path := tmp_path / "sales.csv").write_bytes(content.replace(b"?", b"\x81"))
    with pytest.raises(ValueError, match=f"row 21 has an invalid byte.*such as {suggestion}"):
        read_parsed_table(path, f"--encoding={encoding}")


def test_styled_empty_cell_does_not_extend_the_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    for line in (HEADER, *ROWS):
        workbook.active.append(line.split(","))
    workbook.active["XFD20000"].font = Font(bold=True)
    workbook.save(tmp_path / "sales.xlsx")
    assert read_parsed_table(tmp_path / "sales.xlsx")["sales"].tolist() == SALES.tolist()


def test_termination_removes_the_partial_output(tmp_path):
    script = """if True:
        import os, signal, sys, types
        from fastembed_rf.cli import main
        from fastembed_rf.common.files import open_atomic

        def run_command(args):
            with open_atomic(args.out):
                os.kill(os.getpid(), signal.SIGTERM)
                signal.pause()

        sys.modules["fastembed_rf.cli.predict"] = types.SimpleNamespace(run_command=run_command)
        main(["predict", "model", "data.csv", "--out", sys.argv[1]])
    """
    process = subprocess.run([sys.executable, "-c", script, tmp_path / "out.csv"], timeout=60)
    assert process.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())
