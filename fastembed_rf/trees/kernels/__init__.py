"""Compiled code that grows and traverses trees. CONTRIBUTING.md has a guide to reading it."""
