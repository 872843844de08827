"""Infrastructure that has no domain logic."""
