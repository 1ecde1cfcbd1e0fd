"""The rules that flag single points and segments of tracks. `rules` applies them."""
