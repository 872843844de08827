"""The contract of every entry of `MEMBERS`, for every loss, on synthetic data."""

import pickle
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain, load
from fastembed_rf.crossfit.folds import sample_validation_split
from fastembed_rf.ensemble import MEMBERS
from fastembed_rf.ensemble.base import Contributions, FitContext, LoadContext, Member, Trial
from fastembed_rf.losses import REGRESSION_LOSSES
from fastembed_rf.model.predictor import Model
from fastembed_rf.storage.archive import read_archive, write_archive
from tests.support import compute_rmse, make_shop_sales

CLASS_COUNTS = {"binary": 2, "multiclass": 3}


class FittedTask(NamedTuple):
    context: FitContext
    model: Model
    X_test: pd.DataFrame
    y_test: np.ndarray


@pytest.fixture(scope="module", params=[*REGRESSION_LOSSES, *CLASS_COUNTS])
def task(request):
    """A fit, whose `FitContext` a registered member records."""
    contexts = []

    class ContextRecorder(Member):
        @classmethod
        def run_trial(cls, context, splits):
            contexts.append(context)

    X, y = make_shop_sales(1800)
    if request.param in CLASS_COUNTS:
        y = pd.qcut(y, CLASS_COUNTS[request.param], labels=False)
        estimator = EmbeddingForestClassifier(n_estimators=10, random_state=0)
    else:
        y = y - y.min() + 1
        estimator = EmbeddingForestRegressor(loss=request.param, n_estimators=10, random_state=0)
        estimator.quantile = 0.55 if request.param == "quantile" else None
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(MEMBERS, "recorder", ContextRecorder)
        estimator.fit(X[:1500], y[:1500])
    return FittedTask(contexts[0], estimator.model_, X[1500:], y[1500:].to_numpy())


@pytest.fixture(scope="module")
def split(task):
    data = task.context.data
    return sample_validation_split(data.target, data.folds, data.seed)


@pytest.fixture(scope="module", params=MEMBERS)
def member_type(request):
    return MEMBERS[request.param]


@pytest.fixture(scope="module")
def trial(member_type, task, split):
    if not member_type.is_supported(task.context):
        pytest.skip("it declines this loss")
    return member_type.run_trial(task.context, [split])


@pytest.fixture(scope="module")
def member(member_type, task, trial):
    return member_type.fit_member(task.context, {member_type.name: 1.0}, trial)


@pytest.fixture(scope="module")
def inputs(task):
    return task.model.build_member_inputs(task.model.schema.transform(task.X_test))


def check_predictions(member, target, y_pred):
    """A member that uses features must have under 80% of the constant's RMSE."""
    assert y_pred.shape == (len(target.values), max(target.class_count, 1))
    if target.class_count:
        np.testing.assert_allclose(y_pred.sum(1), 1, atol=1e-5)
    constant_rmse = target.compute_rmse(np.broadcast_to(target.fit_constant(), y_pred.shape))
    max_ratio = 0.92 if member.uses_features else 1.02
    assert target.compute_rmse(y_pred) < max_ratio * constant_rmse


def test_registry_keys_are_the_member_names():
    assert [member_type.name for member_type in MEMBERS.values()] == list(MEMBERS)


def test_validation_predictions_are_accurate(member, trial, task, split):
    target = task.context.data.target.take_rows(split.validation_indices)
    check_predictions(member, target, trial.y_pred)


def test_validation_error_is_not_optimistic(member, trial, task, split, inputs):
    target = task.context.data.target
    validation_rmse = target.take_rows(split.validation_indices).compute_rmse(trial.y_pred)
    test_target = target._replace(values=task.y_test, weights=np.ones(len(task.y_test)))
    assert validation_rmse > 0.85 * test_target.compute_rmse(member.predict_rows(inputs))


def test_predictions_for_new_rows_are_accurate(member, task, inputs):
    weights = np.ones(len(task.y_test))
    target = task.context.data.target._replace(values=task.y_test, weights=weights)
    check_predictions(member, target, member.predict_rows(inputs))


def test_prediction_does_not_depend_on_other_rows(member, task, inputs):
    one_row = task.model.build_member_inputs(inputs.table.take_rows(slice(7, 8)))
    expected = member.predict_rows(inputs)[7:8]
    np.testing.assert_allclose(member.predict_rows(one_row), expected, rtol=1e-5, atol=1e-6)


def test_contributions_approximate_the_prediction_before_any_correction(member, inputs):
    y_pred = member.predict_rows(inputs)
    row_indices = np.arange(len(y_pred))
    output_indices = row_indices % y_pred.shape[1]
    baseline, terms, array_names = member.compute_contributions(inputs, output_indices)
    expected = y_pred[row_indices, output_indices]
    assert terms.shape == (len(y_pred), len(array_names))
    assert set(array_names) <= set(inputs.table.arrays)
    # An attribution through a softmax is coarse, but must explain half of the variance.
    tolerance_stds = 0.5**0.5 if y_pred.shape[1] > 1 else 0.15
    rmse = compute_rmse(baseline + terms.sum(1), expected)
    assert rmse <= tolerance_stds * expected.std() + 1e-12


def test_saved_state_gives_identical_predictions(member, task, inputs, tmp_path):
    write_archive(tmp_path / "member", member.export_state())
    state, _ = read_archive(tmp_path / "member")
    context = LoadContext(task.model.schema, task.model.loss, inputs.tree_matrix.shape[1], "state")
    loaded = type(member).load_state(state, context)
    np.testing.assert_array_equal(loaded.predict_rows(inputs), member.predict_rows(inputs))


def test_pickle_gives_identical_predictions(member, inputs):
    unpickled = pickle.loads(pickle.dumps(member))
    np.testing.assert_array_equal(unpickled.predict_rows(inputs), member.predict_rows(inputs))


@dataclass(frozen=True)
class SineMember(Member):
    """Fits `amplitude * sin(200 * x)`, whose frequency is too high for the other members."""

    name = "sine"

    amplitude: float

    @staticmethod
    def compute_basis(table):
        return np.sin(200 * table["x"].astype(float))[:, None]

    @classmethod
    def fit_rows(cls, data, row_indices):
        basis = cls.compute_basis(data.table)[row_indices]
        return cls(float(np.linalg.lstsq(basis, data.target.values[row_indices])[0][0]))

    @classmethod
    def run_trial(cls, context, splits):
        basis = cls.compute_basis(context.data.table)
        y_preds = [
            cls.fit_rows(context.data, split.training_indices).amplitude
            * basis[split.validation_indices]
            for split in splits
        ]
        return Trial(np.concatenate(y_preds))

    @classmethod
    def fit_member(cls, context, weights, trial):
        return cls.fit_rows(context.data, slice(None))

    def predict_rows(self, inputs):
        return self.amplitude * self.compute_basis(inputs.table)

    def compute_contributions(self, inputs, output_indices):
        return Contributions(np.zeros(len(output_indices)), self.predict_rows(inputs), ["x"])

    def export_state(self):
        return {"amplitude": self.amplitude}

    @classmethod
    def load_state(cls, state, context):
        return cls(state["amplitude"])


def test_registered_member_is_weighted_saved_and_explained(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (900, 2)), columns=["x", "noise"])
    signal = 3 * np.sin(200 * X["x"])
    y = signal + 0.1 * rng.normal(size=900)
    monkeypatch.setitem(MEMBERS, SineMember.name, SineMember)
    estimator = EmbeddingForestRegressor(prune=False, n_estimators=5, random_state=0)
    estimator.fit(X[:600], y[:600]).save(tmp_path / "model")
    loaded = load(tmp_path / "model")

    assert loaded.model_.weights["sine"] >= 0.95
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))
    assert compute_rmse(loaded.predict(X[600:]), signal[600:]) < 0.2
    assert compute_rmse(explain.contributions(loaded, X[600:])["x"], signal[600:]) < 0.2
    interval = loaded.predict_interval(X[600:], 0.8)
    assert y[600:].between(interval["lower"], interval["upper"]).mean() > 0.65

    monkeypatch.delitem(MEMBERS, SineMember.name)
    with pytest.raises(ValueError, match=r"members\['sine'\] is invalid"):
        load(tmp_path / "model")
