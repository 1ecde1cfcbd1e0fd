"""Grid geometry and lazily read grids: interpolation, filters, units and the ocean mask."""
