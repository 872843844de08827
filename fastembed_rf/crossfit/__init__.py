"""Cross-fitting and validation: no row is described or scored by a model that has seen it."""
