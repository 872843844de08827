"""Random forests that search categories instead of rows, and their predictor."""
