"""The compiled forward pass, backward pass and training loop. They check no bounds."""
