"""Tables and command runners that the command-line tests share."""

import pandas as pd

from fastembed_rf.cli import main
from fastembed_rf.cli.arguments import build_parser
from fastembed_rf.cli.training_table import read_training_table
from fastembed_rf.data.formats import DateFormat
from fastembed_rf.data.parsing.dates import parse_dates
from fastembed_rf.data.parsing.numbers import parse_numbers
from fastembed_rf.features.column_types import fit_schema
from tests.support import make_shop_sales


def make_sales_table(row_count=300):
    """Return sales whose shop codes, such as "007" and "NA", must remain strings."""
    X, y = make_shop_sales(row_count, shop_count=6)
    return pd.DataFrame(
        {
            "id": [f"r{index}" for index in range(row_count)],
            "shop": X["shop"].str[5:].replace({"0": "007", "1": "7", "2": "NA"}),
            "price": (X["price"] * 3000).round(2),
            "day": X["day"],
            "sales": (y * 100).round(1),
        }
    )


def format_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def run_cli(*arguments):
    """Run the command, and return its exit status."""
    return main(list(map(str, arguments)))


def run_fit(data_path, model_path, *flags):
    return run_cli("fit", data_path, "--target", "sales", "--out", model_path, *flags)


def predict_file(model_path, data_path, *flags):
    output_path = data_path.with_name("out.csv")
    assert run_cli("predict", model_path, data_path, "--out", output_path, *flags) == 0
    return pd.read_csv(output_path, keep_default_na=False, engine="pyarrow")


def parse_fit_arguments(path, *flags):
    return build_parser().parse_args(["fit", str(path), "--target=sales", "--out=model", *flags])


def read_parsed_table(path, *flags):
    """Return a file's values as `fit` parses them."""
    X, y, parameters, _ = read_training_table(parse_fit_arguments(path, *flags))
    del parameters["time_col"], parameters["monotonic_cst"]
    frame = X.assign(sales=y)
    for name, column_format in fit_schema(X, **parameters).formats.items():
        parse_values = parse_dates if isinstance(column_format, DateFormat) else parse_numbers
        frame[name] = parse_values(X[name], name, column_format)
    return frame.reset_index(drop=True)
