"""Training the convolutional head."""
