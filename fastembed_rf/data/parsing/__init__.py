"""Conversion of strings to numbers, dates and times of day."""
