from types import SimpleNamespace

import pytest

from fastembed_rf import load
from fastembed_rf.common import deadline
from fastembed_rf.explain import comparison
from fastembed_rf.training import time_limit
from tests.cli.support import make_sales_table, parse_fit_arguments, run_fit


@pytest.fixture
def fit_deadlines(monkeypatch):
    """The timestamp of each fit's deadline, on a fake clock on which a fit takes 20 seconds."""
    timestamps = []
    fit_models = time_limit.fit_models

    def record_fit(data, options, fit_deadline):
        timestamps.append(fit_deadline.timestamp)
        return fit_models(data, options, fit_deadline)

    monkeypatch.setattr(deadline, "time", SimpleNamespace(time=lambda: 20.0 * len(timestamps)))
    monkeypatch.setattr(time_limit, "fit_models", record_fit)
    return timestamps


def test_both_fits_share_the_time_limit(tmp_path, capsys, fit_deadlines):
    make_sales_table().to_csv(tmp_path / "a.csv", index=False)
    assert run_fit(tmp_path / "a.csv", tmp_path / "m", "--preset=fast", "--time-limit=90") == 0
    assert fit_deadlines == pytest.approx([30, 90])
    assert "warning" not in capsys.readouterr().err
    model = load(tmp_path / "m")
    assert model.time_limit == 90
    assert model.preset == "fast"


@pytest.mark.usefixtures("fit_deadlines")
@pytest.mark.filterwarnings("always::fastembed_rf.common.errors.InputWarning")
def test_expired_limit_samples_the_rows_of_every_fit(tmp_path, capsys, monkeypatch):
    predict_ordinal_forest = comparison._predict_ordinal_forest
    row_counts = []

    def record_row_count(model, training_frame, *arguments):
        row_counts.append(len(training_frame))
        return predict_ordinal_forest(model, training_frame, *arguments)

    monkeypatch.setattr(comparison, "_predict_ordinal_forest", record_row_count)
    make_sales_table(1500).to_csv(tmp_path / "a.csv", index=False)
    assert run_fit(tmp_path / "a.csv", tmp_path / "m", "--time-limit=1") == 0
    stderr = capsys.readouterr().err
    assert "500 of the 1,200 training rows, because of --time-limit" in stderr
    assert "500 of the 1,500 training rows, because of --time-limit" in stderr
    assert row_counts == [500]


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "5m"])
def test_invalid_time_limit_is_a_usage_error(value, capsys):
    with pytest.raises(SystemExit):
        parse_fit_arguments("a.csv", f"--time-limit={value}")
    assert "--time-limit: must be a positive number of seconds" in capsys.readouterr().err
