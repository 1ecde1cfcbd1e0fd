"""Numerical routines on NumPy arrays, without I/O."""
