"""What `run` and `fit` share: inputs, points, training and prediction."""
