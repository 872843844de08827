"""The download, in a subprocess that can reach only a mock server on the loopback interface."""

import json
import os
import subprocess
import sys
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.bulldozers.support import SALES, build_competition_zip
from tests.support import PROJECT_DIRECTORY

API_KEY = {"KAGGLE_USERNAME": "dummy", "KAGGLE_KEY": "dummy"}
API_TOKEN = {"KAGGLE_API_TOKEN": "dummy"}
SHORT_TIMEOUT = {"READ_TIMEOUT_SECONDS": "4"}

# The endpoint is replaced before kaggle is imported, and any other address is rejected.
CLIENT_SCRIPT = """
import builtins, os, pathlib, sys, time

def reject_remote_hosts(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        raise RuntimeError(f"tried to reach {args[0]}")

sys.addaudithook(reject_remote_hosts)
import kagglesdk.kaggle_http_client as client
client.get_endpoint = lambda env: f"http://127.0.0.1:{sys.argv[1]}"
time.sleep = lambda seconds: None  # kaggle sleeps between retries.

from fastembed_rf.bulldozers import download
from fastembed_rf.cli import main
assert pathlib.Path(download.__file__).is_relative_to(os.environ["PYTHONPATH"])
if "READ_TIMEOUT_SECONDS" in os.environ:
    download.READ_TIMEOUT_SECONDS = int(os.environ["READ_TIMEOUT_SECONDS"])
if "SIMULATE_IPYTHON" in os.environ:
    del builtins.exit
exit_status = main(["bulldozers", *sys.argv[2:]])
assert not sys.stdin.closed
sys.exit(exit_status)
"""


class MockKaggleHandler(BaseHTTPRequestHandler):
    """The server's `scenario` is an HTTP status, the name of a fault, or "success"."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.request_count += 1
        scenario = self.server.scenario
        if scenario == "no response":
            self.server.shutdown_event.wait(60)
        if scenario in ("no response", "disconnect"):
            return
        if scenario == "error in JSON":
            body = json.dumps({"code": 429, "message": "Quota exceeded"}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        self.send_response(scenario if isinstance(scenario, int) else 302)
        self.send_header("Location", "/bluebook-for-bulldozers.zip")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self):
        scenario = self.server.scenario
        body = b"not a zip" if scenario == "invalid body" else build_competition_zip()
        self.send_response(200)
        self.send_header("Content-Type", "application/zip")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        if scenario == "slow body":  # It outlasts the short timeout, and is never silent for long.
            for part in np.array_split(np.frombuffer(body, np.uint8), 6):
                self.wfile.write(part.tobytes())
                time.sleep(1)
            return
        self.wfile.write(body[:500] if scenario in ("truncated body", "stalled body") else body)
        if scenario == "stalled body":
            self.server.shutdown_event.wait(60)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockKaggleHandler)
    server.scenario = "success"
    server.request_count = 0
    server.shutdown_event = threading.Event()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown_event.set()
    server.shutdown()
    server.server_close()


def run_client(server, directory, variables, *flags):
    """Run the command in `directory`, isolated from the user's credentials and proxy settings."""
    env = {name: os.environ[name] for name in ("PATH", "NUMBA_CACHE_DIR") if name in os.environ}
    env |= {"HOME": str(directory / "home"), "PYTHONPATH": str(PROJECT_DIRECTORY), **variables}
    command = [sys.executable, "-c", CLIENT_SCRIPT, str(server.server_port), *flags]
    return subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)


def test_slow_download_is_saved_in_the_data_directory_and_reused(server, tmp_path):
    server.scenario = "slow body"
    # This date stops the command once it has read the file, which saves running the experiment.
    flag = "--valid-from=2030-01-01"
    for flags in (["--download", flag], [flag]):
        process = run_client(server, tmp_path, API_KEY | SHORT_TIMEOUT, *flags)
        assert "another --valid-from" in process.stderr
        assert "SYNTHETIC" not in process.stderr
    (path,) = (tmp_path / "data").iterdir()
    assert path.name == "bluebook-for-bulldozers.zip"
    assert zipfile.ZipFile(path).read("TrainAndValid.csv") == SALES.to_csv(index=False).encode()
    assert server.request_count == 1


@pytest.mark.parametrize(
    ("scenario", "variables", "message"),
    [
        ("success", {}, "API token"),
        ("success", {"SIMULATE_IPYTHON": "1"}, "API token"),
        (401, API_KEY, "API token"),
        (403, API_KEY, "rules"),
        (403, API_TOKEN, "API token"),
        (503, API_TOKEN, "HTTP status 503. Try again"),
        ("error in JSON", API_KEY, "Quota exceeded"),
        ("success", API_KEY | {"KAGGLE_CONFIG_DIR": "/dev/null/kaggle"}, "writable directory"),
        ("disconnect", API_TOKEN, "connection to Kaggle failed"),
        ("no response", API_TOKEN | SHORT_TIMEOUT, "sent no data for 4 seconds"),
        ("stalled body", API_KEY | SHORT_TIMEOUT, "sent no data for 4 seconds"),
        ("truncated body", API_KEY, "Try again"),
        ("invalid body", API_KEY, "Try again"),
    ],
)
def test_failed_download_prints_a_remedy_and_leaves_no_file(
    server, tmp_path, scenario, variables, message
):
    server.scenario = scenario
    process = run_client(server, tmp_path, variables, "--download")
    assert "Traceback" not in process.stderr
    assert process.returncode == 1
    assert message in process.stderr.splitlines()[-1]
    assert not list(tmp_path.glob("data/*"))
