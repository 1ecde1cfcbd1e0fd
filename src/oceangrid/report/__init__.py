"""Text and figures that describe a result."""
