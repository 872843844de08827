"""Removing unimportant, redundant and drifting features, validated within the training rows."""
