"""Track readers, one module per format."""
