"""The second process of the first fit after installing."""

import subprocess

import pytest

from fastembed_rf.networks.kernels.training import train_steps
from fastembed_rf.networks.options import NetworkOptions
from fastembed_rf.training import precompilation
from tests.networks.support import train_three_networks
from tests.support import make_shop_sales


@pytest.fixture
def processes(monkeypatch):
    started = []

    class RecordedProcess(subprocess.Popen):
        def __enter__(self):
            started.append(self)
            return self

    monkeypatch.setattr(precompilation.subprocess, "Popen", RecordedProcess)
    monkeypatch.setattr(precompilation, "get_thread_count", abs)
    return started


@pytest.mark.parametrize(
    ("is_missing", "n_jobs", "exit_statuses"), [(True, 2, [0]), (True, 1, []), (False, 2, [])]
)
def test_only_missing_kernels_give_a_notice_and_a_process(
    is_missing, n_jobs, exit_statuses, processes, monkeypatch, capsys
):
    monkeypatch.setattr(precompilation, "needs_compilation", lambda _: is_missing)
    with precompilation.precompile_networks(NetworkOptions(n_jobs=n_jobs)):
        assert ("compiling" in capsys.readouterr().err) == is_missing
    assert [process.returncode for process in processes] == exit_statuses


def test_an_error_in_the_fit_stops_the_process(processes, monkeypatch):
    monkeypatch.setattr(precompilation, "needs_compilation", lambda _: True)
    with pytest.raises(KeyError), precompilation.precompile_networks(NetworkOptions(n_jobs=2)):
        raise KeyError
    assert processes[0].returncode < 0


def test_the_process_compiles_the_signature_that_a_fit_uses():
    train_three_networks(*make_shop_sales(100))
    signatures = list(train_steps.signatures)
    precompilation._run_network_kernels()
    assert train_steps.signatures == signatures
