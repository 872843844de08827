"""Excel workbooks, through openpyxl. A cell keeps its type, so a number is never parsed again."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
import pandas as pd

from fastembed_rf.cli.reading.layout import Sheet
from fastembed_rf.common.messages import format_items
from fastembed_rf.data.columns import MAX_COLUMN_COUNT, check_column_count

type _CellRows = list[tuple[Any, ...]]


def read_xlsx_sheet(file: BinaryIO, path: Path, requested_name: str | None) -> Sheet:
    """Read the sheet `requested_name`, or by default the only visible sheet with a table."""
    sheets = _load_sheets(file, path, requested_name, use_cached_values=False)
    name = _select_sheet(sheets, path)
    source_rows = sheets[name]
    value_rows = source_rows
    # openpyxl loads either the formulas or their cached values.
    if any(cell.data_type == "f" for row in source_rows for cell in row):
        value_rows = _load_sheets(file, path, name, use_cached_values=True)[name]
    addresses_by_problem: dict[str, list[str]] = defaultdict(list)

    def read_cell(cell: Any, source_cell: Any) -> Any:
        if cell.data_type == "e":
            addresses_by_problem[f"the error {cell.value}"].append(cell.coordinate)
            return ""
        if cell.value is None and source_cell.data_type == "f" and cell.data_type == "n":
            problem = "a formula with no stored value (save it in Excel)"
            addresses_by_problem[problem].append(cell.coordinate)
        return "" if cell.value is None else cell.value

    rows = [list(map(read_cell, *row_pair)) for row_pair in zip(value_rows, source_rows)]
    for problem, addresses in addresses_by_problem.items():
        noun = "cell" if len(addresses) == 1 else "cells"
        print(
            f"Read as missing values: {len(addresses):,} {noun} with {problem}, "
            f"at {format_items(addresses, 5)}."
        )
    column_count = max(map(len, rows), default=0)
    frame = pd.DataFrame([row + [""] * (column_count - len(row)) for row in rows], dtype=object)
    return Sheet(iter([frame]), None)


def _select_sheet(sheets: dict[str, _CellRows], path: Path) -> str:
    """Return the name of the largest sheet, or raise if several contain a table."""
    multi_cell_row_counts = {name: _count_rows(rows, 2) for name, rows in sheets.items()}
    row_counts = {name: _count_rows(rows, 1) for name, rows in sheets.items()}
    selected_name = max(sheets, key=lambda name: (multi_cell_row_counts[name], row_counts[name]))
    # Beside a sheet with several columns, a single-column sheet is a note.
    table_row_counts = multi_cell_row_counts if multi_cell_row_counts[selected_name] else row_counts
    table_names = [name for name, row_count in table_row_counts.items() if row_count > 1]
    if len(table_names) > 1:
        raise ValueError(
            f"{path} has {len(table_names)} sheets with rows ({format_items(table_names)}): "
            "choose one with --sheet."
        )
    if skipped_names := [name for name in sheets if name != selected_name and row_counts[name]]:
        print(f"Read the sheet {selected_name!r}, and skipped {format_items(skipped_names)}.")
    return selected_name


def _count_rows(rows: _CellRows, min_value_count: int) -> int:
    return sum(sum(cell.value is not None for cell in row) >= min_value_count for row in rows)


def _trim_rows(rows: Iterable[tuple[Any, ...]], keeps_empty_cells: bool) -> _CellRows:
    """Drop the trailing cells and rows that have only a style.

    A formula's cached value may be empty, so the rows of cached values keep such cells.
    """
    if keeps_empty_cells:
        return [row[:MAX_COLUMN_COUNT] for row in rows]
    trimmed_rows = []
    for row in rows:
        length = next(
            (len(row) - i for i, cell in enumerate(reversed(row)) if cell.value is not None), 0
        )
        check_column_count(length)
        trimmed_rows.append(row[:length])
    while trimmed_rows and not trimmed_rows[-1]:
        trimmed_rows.pop()
    return trimmed_rows


def _load_sheets(
    file: BinaryIO, path: Path, requested_name: str | None, use_cached_values: bool
) -> dict[str, _CellRows]:
    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions.
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=use_cached_values)
            for sheet in workbook.worksheets:
                is_default = not requested_name and sheet.sheet_state == "visible"
                if is_default or sheet.title == requested_name:
                    sheet.reset_dimensions()  # Some programs record incorrect dimensions.
                    sheets[sheet.title] = _trim_rows(sheet.iter_rows(), use_cached_values)
    except Exception as error:  # Each XML parser has its own exception types.
        raise ValueError(
            f"Cannot read {path} as a workbook ({str(error)[:100]}). Open it and save it again."
        ) from error
    if not sheets:
        raise ValueError(
            f"{path} has no sheet {requested_name!r}, only {format_items(workbook.sheetnames)}."
        )
    return sheets
