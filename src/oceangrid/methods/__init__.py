"""Estimation methods and their registry."""
