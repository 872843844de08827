"""`fastembed-rf drift`."""

from argparse import Namespace

from fastembed_rf.cli.model_inputs import read_model_rows
from fastembed_rf.estimators.embedding_forest import load
from fastembed_rf.explain.drift import SHIFTED_PSI, measure_drift


def run_command(args: Namespace) -> None:
    estimator = load(args.model)
    _, frame, _ = read_model_rows(estimator, args)
    drift = measure_drift(estimator, frame)
    print(drift.rename_axis(None).to_string(float_format="{:.3f}".format))
    shifted_names = ", ".join(map(str, drift.index[drift["psi"] > SHIFTED_PSI])) or "none"
    print(f"Columns with a large shift (psi above {SHIFTED_PSI}): {shifted_names}.")
