import pytest

from tests.cli.support import make_sales_table, run_cli


@pytest.fixture(scope="session")
def sales_model_path(tmp_path_factory):
    """A model file that the command fitted on `make_sales_table()`."""
    directory = tmp_path_factory.mktemp("cli")
    make_sales_table().to_csv(directory / "train.csv", index=False)
    flags = ["--target", "SALES", "--time-col", "day", "--log-target"]
    assert run_cli("fit", directory / "train.csv", *flags, "--out", directory / "m.ferf") == 0
    return directory / "m.ferf"
