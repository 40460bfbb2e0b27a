"""Training detectors: what every model type shares, and one subpackage for each model type."""
