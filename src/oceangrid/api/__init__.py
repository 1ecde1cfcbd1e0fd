"""Public entry points that no lower package provides."""
