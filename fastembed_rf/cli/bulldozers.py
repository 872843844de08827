"""`fastembed-rf bulldozers`."""

import json
from argparse import Namespace

from fastembed_rf.bulldozers.experiment import run_bulldozers
from fastembed_rf.cli.writing import check_output_paths, check_table_suffix, write_chunks


def run_command(args: Namespace) -> None:
    if (args.test is None) != (args.submission is None):
        raise ValueError("--test and --submission need each other: pass both.")
    if args.submission:
        check_table_suffix(args.submission)
        check_output_paths([args.submission], [path for path in (args.data, args.test) if path])
    experiment = run_bulldozers(
        args.data,
        download=args.download,
        test=args.test,
        valid_from=args.valid_from,
        random_state=args.seed,
        verbose=not (args.quiet or args.json),
    )
    if experiment.submission is not None:
        write_chunks(args.submission, iter([experiment.submission]))
    if args.json:
        print(json.dumps({"rmse": experiment.rmse, "columns": experiment.columns}))
        return
    print(experiment)
    print("\nErrors are RMSE of the log price. Columns kept by feature selection:")
    print(", ".join(experiment.stages["forest_pruned"].columns))
    if experiment.submission is not None:
        print(f"Wrote {len(experiment.submission):,} prices to {args.submission}.")
