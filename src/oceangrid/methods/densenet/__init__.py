"""The DenseNet of the bathymetry paper, and its plain convolutional baseline."""
