"""The interactive map: what it reads, how it is drawn, and the Bokeh server that shows it."""
