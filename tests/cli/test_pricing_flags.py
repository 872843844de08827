"""The flags for losses, exposure, constraints, a validation file and several targets."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import load
from fastembed_rf.cli import main
from tests.training.policies import draw_amounts, make_policies


@pytest.fixture(autouse=True)
def write_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train.csv", "valid.csv"]):
        X, rates = make_policies(600, seed)
        X["cost"] = draw_amounts(rates * X["years"], seed)
        X["fee"] = draw_amounts(X["age"] * X["years"], seed + 5)
        X.to_csv(name, index=False)


def run_command(text):
    return main(text.split())


def test_pricing_flags_reach_the_saved_model(capsys):
    flags = "--loss tweedie --tweedie-power 1.7 --exposure years --valid valid.csv --drop fee"
    constraints = "--monotonic level=1 age=decreasing grade=low<middle<high"
    assert run_command(f"fit train.csv --target cost --out m.ferf {flags} {constraints}") == 0
    assert "Tweedie deviance" in capsys.readouterr().out
    model = load("m.ferf")
    assert model.monotonic_cst == {"level": 1, "age": -1, "grade": 1}
    assert (model.tweedie_power, model.exposure_col) == (1.7, "years")
    assert model.model_.embeddings["region"].counts.sum() == 600
    pd.read_csv("valid.csv").eval("age = age * 1.5").to_csv("new.csv", index=False)
    assert run_command("drift m.ferf new.csv") == 0
    assert capsys.readouterr().out.endswith("above 0.25): age.\n")


def test_repeated_target_gives_one_model_of_both(capsys):
    flags = "--target cost --target fee --loss quantile --quantile 0.8 --preset fast"
    assert run_command(f"fit train.csv {flags} --out m.ferf --report r.html") == 0
    assert run_command("predict m.ferf valid.csv --out p.csv --interval") == 0
    predictions = pd.read_csv("p.csv")
    assert list(predictions)[3:] == ["fee_lower", "fee_upper", "fee_prediction"]
    expected = load("m.ferf").predict(pd.read_csv("valid.csv").drop(columns=["cost", "fee"]))
    np.testing.assert_allclose(predictions.filter(like="prediction"), expected, rtol=1e-5)
    capsys.readouterr()
    assert run_command("evaluate m.ferf valid.csv --target fee") == 0
    assert "Errors of fee on 600 rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quantile 0.9", "set --loss quantile"),
        ("--exposure years", "--exposure-col needs a log link"),
        ("--monotonic region=1", "--monotonic names column 'region'"),
        ("--monotonic grade=low<high", "'middle' in row"),
        ("--monotonic age", "--monotonic takes"),
        ("--target region", "'region' is read as classes"),
    ],
)
def test_invalid_flags_print_one_line(flags, message, capsys):
    assert run_command(f"fit train.csv --target cost --out m.ferf {flags}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
