"""The stages of one run, the release gate and maintenance of outputs."""
