"""Growing trees and predicting on a local Dask cluster."""

import joblib
import numpy as np
import pytest

from fastembed_rf import EmbeddingForestRegressor, FastRandomForestRegressor, load
from tests.support import make_shop_sales

distributed = pytest.importorskip("dask.distributed")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    directory = str(tmp_path_factory.mktemp("dask"))
    with (
        distributed.LocalCluster(n_workers=2, local_directory=directory, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_cluster_grows_the_local_forest_from_one_copy_of_the_data(client, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.random((20_000, 5))
    y = rng.random(20_000)
    forest = FastRandomForestRegressor(12, min_samples_leaf=50, max_features=2, random_state=0)
    expected = forest.fit(X, y).predict(X)
    initial_task_count = count_executed_tasks(client)
    scattered_data = []
    original_scatter = client.scatter

    def record_scatter(data, **options):
        scattered_data.append(data)
        return original_scatter(data, **options)

    monkeypatch.setattr(client, "scatter", record_scatter)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(forest.fit(X, y).predict(X), expected)
    assert count_executed_tasks(client) > initial_task_count
    assert len(scattered_data) == 1
    transfer_counts = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
    assert max(transfer_counts.values()) <= 1


def test_estimator_fits_on_a_cluster_and_predicts_partitioned_parquet(client, tmp_path):
    import dask.dataframe as dd

    X, y = make_shop_sales(3000)
    elapsed_days = (X["day"] - X["day"].min()).dt.days
    y += X["shop"].str[-1].astype(int) * elapsed_days / 700
    X["title"] = "item " + y.round().astype(str) + " no. " + X.index.astype(str)
    X["lat"] = y + X["price"]
    X["lon"] = X["price"]
    readings = {"title": "words", "lat": "latitude", "lon": "longitude", "day": "recent level"}
    model = EmbeddingForestRegressor(n_estimators=8, epochs=1, readings=readings, random_state=0)
    expected = model.fit(X, y).predict(X)
    initial_task_count = count_executed_tasks(client)
    with joblib.parallel_config(backend="dask"):
        model.fit(X, y).set_params(n_jobs=1).save(tmp_path / "model.ferf")
    assert count_executed_tasks(client) > initial_task_count
    for column, feature_type in readings.items():
        assert feature_type in model.column_kinds_[column]

    dd.from_pandas(X, npartitions=3).to_parquet(tmp_path / "rows")
    predictions = dd.read_parquet(tmp_path / "rows").map_partitions(
        lambda partition, model: partition[[]].assign(prediction=model.predict(partition)),
        client.submit(load, tmp_path / "model.ferf"),
        meta={"prediction": float},
    )
    y_pred = predictions.compute()["prediction"].sort_index()
    np.testing.assert_allclose(y_pred, expected, rtol=1e-6)
