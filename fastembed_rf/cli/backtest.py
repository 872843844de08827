"""`fastembed-rf backtest`."""

from argparse import Namespace

from matplotlib.figure import Figure

from fastembed_rf.cli.fit import build_estimator
from fastembed_rf.cli.training_table import read_training_table
from fastembed_rf.cli.writing import check_output_paths, check_table_suffix, write_chunks
from fastembed_rf.common.files import open_atomic
from fastembed_rf.explain.backtest import plot_backtest, run_backtest
from fastembed_rf.plotting.text import format_number


def run_command(args: Namespace) -> None:
    if args.time_col is None:
        raise ValueError("A backtest needs the column of times: pass --time-col.")
    check_output_paths([path for path in (args.out, args.plot) if path], [args.data])
    if args.out:
        check_table_suffix(args.out)
    if args.plot and args.plot.suffix.lower() != ".png":
        raise ValueError(f"Cannot write {args.plot}: its name must end in .png.")
    table = read_training_table(args)
    estimator, _ = build_estimator(table, args)
    results = run_backtest(
        estimator, table.X, table.y, args.horizon, args.splits, **table.fit_parameters
    )
    print(results.to_string(index=False, na_rep="", float_format=format_number))
    if args.out:
        write_chunks(args.out, iter([results]))
        print(f"Saved the errors to {args.out}.")
    if args.plot:
        figure = Figure((7.5, 3.6), layout="constrained")
        plot_backtest(results, figure.subplots())
        with open_atomic(args.plot) as file:
            figure.savefig(file, format="png", dpi=130)
        print(f"Saved the plot to {args.plot}.")
