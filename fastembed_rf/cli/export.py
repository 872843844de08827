"""`fastembed-rf export`."""

from argparse import Namespace

from fastembed_rf.cli.model_inputs import read_model_rows
from fastembed_rf.cli.writing import check_output_paths
from fastembed_rf.estimators.embedding_forest import load


def run_command(args: Namespace) -> None:
    check_output_paths([args.out], [args.model, *filter(None, [args.data])])
    if args.out.suffix != ".onnx":  # Another file, such as a table, would be overwritten.
        raise ValueError(f"--out must end in .onnx, not {args.out.name!r}.")
    estimator = load(args.model)
    rows = read_model_rows(estimator, args)[1] if args.data else None
    estimator.export_onnx(args.out, rows)
    print(f"Wrote {args.out}. It names every category, including the rare ones.")
