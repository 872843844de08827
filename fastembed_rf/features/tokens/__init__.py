"""Texts and locations as sets of hashed tokens, and a linear model that scores such sets."""
