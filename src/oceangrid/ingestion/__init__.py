"""The one path of every measurement, from its file to its cell. `pipeline` lists the stages."""
