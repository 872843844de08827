"""The utilities of the embedding-encoder package, under its import paths."""

from fastembed_rf.utils.compose import ColumnTransformerWithNames

__all__ = ["ColumnTransformerWithNames"]
