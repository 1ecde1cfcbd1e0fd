"""Delimited text: lines, fields, layout detection and batches of rows."""
