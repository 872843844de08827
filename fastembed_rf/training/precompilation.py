"""Compiling the networks' kernels in a second process, during the first fit after installing.

numba compiles one kernel at a time in a process. The earlier stages compile the tree kernels
meanwhile, and the fit then loads the networks' kernels from the disk cache.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from fastembed_rf.common.kernel_cache import has_disk_cache, needs_compilation
from fastembed_rf.common.parallel import get_thread_count
from fastembed_rf.networks.attribution import add_background, compute_input_contributions
from fastembed_rf.networks.kernels.training import train_steps
from fastembed_rf.networks.options import NetworkOptions
from fastembed_rf.networks.training import train_networks
from fastembed_rf.training.prepare import prepare_training_data

NOTICE = "fastembed_rf is compiling its kernels for this machine, which takes about 20 seconds."


@contextmanager
def precompile_networks(options: NetworkOptions) -> Iterator[None]:
    """Compile any missing kernels of the networks during the block, and wait for them on exit."""
    is_needed = options.is_on_cpu and needs_compilation(train_steps)
    if is_needed:
        print(NOTICE, file=sys.stderr, flush=True)
    if not (is_needed and has_disk_cache(train_steps) and get_thread_count(options.n_jobs) > 1):
        yield
        return
    # If the process fails, the fit compiles the kernels itself.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield
        except BaseException:
            process.kill()
            raise


def _run_network_kernels() -> None:
    row_indices = np.arange(20)
    data = prepare_training_data(pd.DataFrame(row_indices / 7), row_indices, classify=False, seed=0)
    options = NetworkOptions(epochs=1, n_jobs=1)
    networks = train_networks(data, {}, row_indices % 2, 2, row_indices >= 0, options).networks
    rows = networks.inputs.encode_rows(data.table)
    compute_input_contributions(add_background(networks, rows), rows, np.zeros(len(rows), int))


if __name__ == "__main__":
    _run_network_kernels()
