"""Sample stores, the training loop and inference for torch networks."""
