"""Prediction from the parameters and weights that remove-restore models of format 1 store.

Those models have a trend from a dilated network, and krige block medians on the working grid.
Nothing here is fitted.
"""
