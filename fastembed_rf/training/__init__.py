"""The stages of a fit, from the user's rows to a fitted model."""
