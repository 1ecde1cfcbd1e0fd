"""The measurement layer: every accepted measurement, reduced to the cells of the output grid."""
