"""The recipe: its tables, and their parsing."""
