"""The subcommands and their flags."""

import argparse
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, NoReturn

from fastembed_rf import __version__

_MAX_SEED = 2**32 - 1
_DATA_HELP = "a CSV or TSV (compressed or not), xlsx or Parquet file, or a Parquet directory"


class _ArgumentParser(argparse.ArgumentParser):
    """Reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="fastembed-rf",
        description="Entity embeddings and a fast random forest, for tables with many categories.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, description: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.add_argument("--quiet", action="store_true", help="show no progress")
        return subparser

    _add_fit_flags(add_command("fit", "Fit a model on a table, and report its accuracy."))
    _add_predict_flags(add_command("predict", "Write a prediction for each row of a table."))
    _add_evaluate_flags(add_command("evaluate", "Score a saved model on a table with targets."))
    _add_drift_flags(add_command("drift", "Compare a table with a saved model's training rows."))
    _add_export_flags(add_command("export", "Write a saved model as an ONNX graph."))
    _add_backtest_flags(
        add_command("backtest", "Measure how a model would have forecast a table's last periods.")
    )
    _add_bulldozers_flags(
        add_command("bulldozers", "Run the blog post's Blue Book for Bulldozers experiment.")
    )
    return parser


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, help="the model file to write")
    parser.add_argument("--report", type=Path, help="an HTML page to write, explaining the model")
    validation = parser.add_mutually_exclusive_group()
    validation.add_argument(
        "--valid",
        type=Path,
        metavar="FILE",
        help="a table of validation rows, which are not trained on",
    )
    validation.add_argument(
        "--valid-from", metavar="DATE", help="test from this time on (default: the latest 20%%)"
    )
    parser.add_argument(
        "--time-limit",
        type=_parse_time_limit,
        metavar="SECONDS",
        help="for reading the table and both fits, but not --report: the validation fit gets "
        "a third, and the fit on all rows the rest; a fit samples the rows if it must",
    )
    _add_model_flags(parser)


def _add_backtest_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--horizon", default="12W", help="a split's length, such as 10D or 3M (default: 12W)"
    )
    parser.add_argument("--splits", type=int, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument("--out", type=Path, help="a .csv, .tsv or .parquet for the errors")
    parser.add_argument("--plot", type=Path, help="a .png for the plot of forecast against actual")
    _add_model_flags(parser)


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `fit` and `backtest` have in common."""
    parser.add_argument("data", type=Path, help=_DATA_HELP)
    _add_target_flag(parser, "the column to predict")
    parser.add_argument(
        "--preset",
        choices=["fast", "balanced", "best"],
        default="balanced",
        help="trades fit time for accuracy (default: %(default)s)",
    )
    parser.add_argument("--time-col", metavar="COLUMN", help="orders the rows: test on the latest")
    parser.add_argument("--log-target", action="store_true", help="fit on the target's logarithm")
    # The estimator validates the name, since importing the registry would slow down --help.
    parser.add_argument(
        "--loss",
        help="squared_error (default), absolute_error, quantile, poisson, tweedie or gamma",
    )
    parser.add_argument("--quantile", type=float, metavar="LEVEL", help="for --loss quantile")
    parser.add_argument(
        "--tweedie-power", type=float, metavar="POWER", help="for --loss tweedie (default: 1.5)"
    )
    parser.add_argument(
        "--exposure-col",
        "--exposure",
        metavar="COLUMN",
        help="the prediction is proportional to this column",
    )
    _add_list_flag(
        parser,
        "--monotonic",
        metavar="COLUMN=DIRECTION",
        help="the prediction only rises (age=1), only falls (age=-1), or rises along "
        "categories ('grade=low<middle<high')",
    )
    parser.add_argument(
        "--groups", metavar="COLUMN", help="a group id, such as a customer: test on unseen groups"
    )
    parser.add_argument("--weight", metavar="COLUMN", help="each row's weight; it is not an input")
    parser.add_argument(
        "--task", choices=["regression", "classification"], help="default: inferred from the target"
    )
    _add_list_flag(parser, "--cat-names", "--cat", help="read these columns as categorical")
    _add_list_flag(parser, "--cont-names", "--cont", help="read these columns as numeric")
    _add_list_flag(
        parser,
        "--read",
        metavar="COLUMN=FEATURE",
        help="choose a column's derived features, such as title=words, y=latitude or sku=none",
    )
    _add_list_flag(parser, "--drop", help="exclude these columns")
    _add_shared_flags(parser)
    _add_seed_flag(parser)


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a file written by fit, or by model.save")
    parser.add_argument("data", type=Path, help=_DATA_HELP)
    parser.add_argument("--out", required=True, type=Path, help="a .csv, .tsv or .parquet to write")
    parser.add_argument(
        "--interval",
        nargs="?",
        const=0.9,
        type=float,
        metavar="COVERAGE",
        help="also write lower and upper, which cover this fraction of the rows (default: 0.9)",
    )
    _add_list_flag(parser, "--keep", help="copy these columns to the output")
    _add_shared_flags(parser)


def _add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a file written by fit, or by model.save")
    parser.add_argument("data", type=Path, help=_DATA_HELP)
    _add_target_flag(parser, "the actual values")
    parser.add_argument("--weight", metavar="COLUMN", help="each row's weight in the errors")
    _add_shared_flags(parser)


def _add_drift_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a file written by fit, or by model.save")
    parser.add_argument("data", type=Path, help=_DATA_HELP)
    _add_shared_flags(parser)


def _add_export_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a file written by fit, or by model.save")
    parser.add_argument("--out", required=True, type=Path, help="the .onnx file to write")
    parser.add_argument(
        "--data", type=Path, help="the training table, which names the model's rare categories"
    )
    _add_shared_flags(parser)


def _add_target_flag(parser: argparse.ArgumentParser, help: str) -> None:
    help += "; repeat it for several targets"
    parser.add_argument("--target", required=True, action="append", metavar="COLUMN", help=help)


def _add_bulldozers_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--data", type=Path, help="Kaggle's CSV, its zip file or its directory")
    source.add_argument("--download", action="store_true", help="fetch it from Kaggle into data/")
    parser.add_argument(
        "--valid-from", default="2011-11-01", metavar="DATE", help="default: %(default)s"
    )
    parser.add_argument(
        "--test", type=Path, help="Kaggle's Test.csv, or the competition's zip file"
    )
    parser.add_argument(
        "--submission", type=Path, help="a .csv to write, with the blend's prices for --test"
    )
    parser.add_argument(
        "--json", action="store_true", help="print only the RMSE and column counts, as JSON"
    )
    _add_seed_flag(parser)


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of every command that reads a table."""
    parser.add_argument(
        "--n-jobs", type=int, default=-1, metavar="N", help="the maximum number of threads"
    )
    reading = parser.add_argument_group("reading the table (rarely needed)")
    reading.add_argument("--sep", help="the separator, such as ';' or tab")
    reading.add_argument("--encoding", default="utf-8", help="such as cp1252 or utf-16")
    reading.add_argument("--header-row", type=int, metavar="N", help="the row of column names")
    reading.add_argument("--sheet", help="the xlsx sheet, if there are several")
    reading.add_argument("--decimal", choices=[".", ","], metavar="SEPARATOR", help="'.' or ','")
    _add_list_flag(reading, "--na", metavar="STRING", help="additional missing-value strings")
    _add_list_flag(
        reading,
        "--date-format",
        metavar="COLUMN=FORMAT",
        help="DMY, MDY, YMD or a strptime pattern",
    )
    date_order = reading.add_mutually_exclusive_group()
    for flag, dayfirst, month in (
        ("--dayfirst", True, "February"),
        ("--monthfirst", False, "January"),
    ):
        date_order.add_argument(
            flag,
            dest="dayfirst",
            action="store_const",
            const=dayfirst,
            help=f"01/02/2024 is in {month}",
        )


def _add_list_flag(parser: Any, *flags: str, help: str, metavar: str = "COLUMN") -> None:
    parser.add_argument(*flags, nargs="+", action="extend", default=[], metavar=metavar, help=help)


def _add_seed_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=_parse_seed, default=0, metavar="N", help="default: %(default)s"
    )


def _parse_time_limit(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a positive number of seconds, not {text!r}")


def _parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_SEED:
        raise argparse.ArgumentTypeError(f"must be an integer from 0 to {_MAX_SEED}")
    return int(text)
