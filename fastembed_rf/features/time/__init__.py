"""What is learned along a date: the trend of the target, and the history of each entity."""
