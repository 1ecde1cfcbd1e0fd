"""Splits, metrics, bootstrap intervals, spectra and leakage detection."""
