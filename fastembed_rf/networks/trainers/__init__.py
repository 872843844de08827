"""The two implementations of `base.Trainer`: compiled for the CPU, and torch for any device."""
