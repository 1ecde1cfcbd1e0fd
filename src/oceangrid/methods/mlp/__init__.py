"""The multilayer perceptron of the gravity paper."""
