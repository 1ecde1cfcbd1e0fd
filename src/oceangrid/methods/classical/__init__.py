"""Kriging, the gravity-geologic method and Smith and Sandwell (1994)."""
