"""The convolutional head on feature cells: its layers, its weights and its scanner."""
