"""Analyses of results: comparison, ablation, quality control, figures and survey planning."""
