"""The `fastembed-rf` command. No third-party library is imported until a subcommand runs."""

from fastembed_rf.cli.entry_point import main

__all__ = ["main"]
