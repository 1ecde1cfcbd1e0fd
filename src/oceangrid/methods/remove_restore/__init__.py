"""The steps that remove-restore methods are composed of."""
