"""Grid readers, one module per format."""
