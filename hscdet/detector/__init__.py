"""Detectors: the pipeline that every model type shares, and one subpackage for each scanner."""
