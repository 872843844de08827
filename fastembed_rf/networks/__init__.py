"""The fold networks of the estimators and the encoder."""
