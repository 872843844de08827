"""Downloading the competition's files with the kaggle package."""

import contextlib
import io
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from fastembed_rf.common.progress import has_display

COMPETITION = "bluebook-for-bulldozers"
# The longest interval without a received byte. A shorter one would abort slow connections.
READ_TIMEOUT_SECONDS = 60
CHUNK_BYTE_COUNT = 2**14  # A transfer must deliver one per timeout. Smaller chunks cost more calls.

_COMPETITION_URL = f"https://www.kaggle.com/c/{COMPETITION}"
_CREDENTIALS_HINT = (
    "Create an API token at https://www.kaggle.com/settings, and put it in KAGGLE_API_TOKEN or "
    "save kaggle.json in ~/.kaggle."
)
_RETRY_HINT = (
    f"Try again, or download the data from {_COMPETITION_URL}/data and pass it with --data."
)
_MESSAGES_BY_HTTP_STATUS = {
    401: f"Kaggle rejected your credentials. {_CREDENTIALS_HINT}",
    403: f"Kaggle requires you to accept the competition's rules, at {_COMPETITION_URL}/rules.",
    429: "Kaggle is rate-limiting your requests. Wait a few minutes and try again.",
}


class DownloadError(OSError):
    """The download failed, and no partial file remains."""


def download_competition(output_directory: Path) -> Path:
    """Write the competition's zip file into `output_directory` atomically, and return its path."""
    # Without credentials, kaggle prints its help and calls `exit`, which closes standard input.
    with contextlib.redirect_stdout(io.StringIO()), _redirect_stdin():
        api = _call_with_timeout(_authenticate_client)
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=output_directory, prefix=".download-", ignore_cleanup_errors=True
    ) as directory_name:
        temporary_directory = Path(directory_name)
        with contextlib.redirect_stdout(sys.stderr):
            archive_path = _call_with_timeout(
                lambda: _fetch_archive(api, temporary_directory),
                lambda: sum(path.stat().st_size for path in temporary_directory.glob("*.zip")),
            )
        return archive_path.replace(output_directory / f"{COMPETITION}.zip")


def _authenticate_client() -> Any:
    from requests import RequestException

    try:
        from kaggle.api.kaggle_api_extended import KaggleApi  # The import also authenticates.

        class SmallChunkApi(KaggleApi):
            """kaggle writes after each megabyte, which a slow transfer takes minutes to fill."""

            def download_file(self, *args: Any, **kwargs: Any) -> Any:
                return super().download_file(*args, **kwargs | {"chunk_size": CHUNK_BYTE_COUNT})

        api = SmallChunkApi()
        api.authenticate()
    except RequestException:
        raise  # A token is verified over the network, so the credentials may still be valid.
    except OSError as error:
        if error.filename is None:
            raise DownloadError(f"{error} {_CREDENTIALS_HINT}") from error
        raise DownloadError(
            f"kaggle cannot use {error.filename}: {error.strerror}. Set KAGGLE_CONFIG_DIR to a "
            "writable directory."
        ) from error
    except (SystemExit, NameError, ValueError) as error:  # IPython has no `exit`.
        message = f"No valid Kaggle credentials were found. {_CREDENTIALS_HINT}"
        raise DownloadError(message) from error
    return api


def _fetch_archive(api: Any, directory: Path) -> Path:
    api.competition_download_files(COMPETITION, path=str(directory), quiet=not has_display())
    (archive_path,) = directory.glob("*.zip")
    with zipfile.ZipFile(archive_path) as archive:
        if corrupt_member := archive.testzip():
            raise zipfile.BadZipFile(f"{corrupt_member} is corrupt")
    return archive_path


def _call_with_timeout[Result](
    function: Callable[[], Result], count_received_bytes: Callable[[], int] = lambda: 0
) -> Result:
    """Call `function`, and raise `DownloadError` if it fails or stops receiving bytes.

    kaggle's requests have no timeout, so the call runs in a daemon thread that can be abandoned.
    """
    future: Future[Result] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    previous_byte_count = count_received_bytes()
    threading.Thread(target=resolve_future, daemon=True).start()
    while not wait([future], READ_TIMEOUT_SECONDS).done:
        byte_count = count_received_bytes()
        if byte_count == previous_byte_count:
            raise DownloadError(
                f"Kaggle sent no data for {READ_TIMEOUT_SECONDS} seconds. {_RETRY_HINT}"
            )
        previous_byte_count = byte_count
    try:
        return future.result()
    except (DownloadError, ImportError):
        raise
    except Exception as error:  # kaggle propagates the exceptions of several libraries.
        raise DownloadError(_describe_error(error)) from error


def _describe_error(error: Exception) -> str:
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None)
    if not status:
        return f"The connection to Kaggle failed ({type(error).__name__}). {_RETRY_HINT}"
    if status == 200:  # The reply's JSON has the error.
        return f"Kaggle responded: {error}. {_RETRY_HINT}"
    default_message = f"Kaggle responded with HTTP status {status}. {_RETRY_HINT}"
    return _MESSAGES_BY_HTTP_STATUS.get(status, default_message)


@contextlib.contextmanager
def _redirect_stdin() -> Iterator[None]:
    original_stdin = sys.stdin
    sys.stdin = io.StringIO()
    try:
        yield
    finally:
        sys.stdin = original_stdin
