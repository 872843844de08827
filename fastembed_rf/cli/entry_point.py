"""Dispatching a subcommand, and reporting its errors and warnings."""

import io
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from fastembed_rf.cli.arguments import build_parser
from fastembed_rf.common.errors import Parameter, StructuredMessage
from fastembed_rf.common.progress import has_display

_INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT, as shells report it.
_FLAGS_BY_PARAMETER = {
    "X": "--data",
    "cat_names": "--cat",
    "cont_names": "--cont",
    "date_format": "--date-format",
    "dayfirst": "--dayfirst or --monthfirst",
    "decimal": "--decimal",
    "exposure_col": "--exposure-col",
    "horizon": "--horizon",
    "log_target": "--log-target",
    "loss": "--loss",
    "monotonic_cst": "--monotonic",
    "n_splits": "--splits",
    "quantile": "--quantile",
    "readings": "--read",
    "time_col": "--time-col",
    "time_limit": "--time-limit",
    "tweedie_power": "--tweedie-power",
    "valid_from": "--valid-from",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return its exit status."""
    # A redirected stream may have an encoding that cannot represent every column name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    args.quiet = args.quiet or not has_display()  # The commands print their own lines to a log.
    try:
        with warnings.catch_warnings(), _exit_on_termination():
            warnings.showwarning = lambda message, *_, **__: _print_message("warning", message)
            import_module(f"fastembed_rf.cli.{args.command}").run_command(args)
    except KeyboardInterrupt:
        _print_message("stopped", "interrupted")
        return _INTERRUPTED_EXIT_STATUS
    except (ValueError, OSError, ImportError) as error:
        _print_message("error", error)
        return 1
    return 0


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, so that partial output files are removed."""
    if threading.current_thread() is not threading.main_thread():  # No other may set a handler.
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _print_message(severity: str, message: object) -> None:
    text = _format_message(message) if isinstance(message, StructuredMessage) else str(message)
    print(f"fastembed-rf: {severity}: {' '.join(text.splitlines())}", file=sys.stderr)


def _format_message(message: StructuredMessage) -> str:
    from fastembed_rf.data.parsing.missing import UnparsableValueError

    text = message.format_message(_format_flag)
    if isinstance(message, UnparsableValueError):
        text += " To treat such values as missing, pass them to --na."
    return text


def _format_flag(parameter: Parameter) -> str:
    """Return the flag that sets `parameter`, or its Python name if there is none."""
    flag = _FLAGS_BY_PARAMETER.get(parameter.name)
    if flag is None:
        return str(parameter)
    if parameter.name == "dayfirst" and parameter.value is not None:
        return "--dayfirst" if parameter.value else "--monthfirst"
    if parameter.name == "readings" and isinstance(parameter.value, dict):
        values = (
            f"{column}={','.join(names) or 'none'}" for column, names in parameter.value.items()
        )
        return f"{flag} {shlex.join(values)}"
    if parameter.value is None or parameter.value is True:
        return flag
    return f"{flag} {parameter.value}"
