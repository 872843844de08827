"""The trend: levels and seasons over time, selected by rolling-origin validation."""
