"""The Blue Book for Bulldozers experiment."""
