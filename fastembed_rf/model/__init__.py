"""The fitted model: predictions, intervals, contributions and diagnostics."""
