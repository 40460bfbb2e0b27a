"""Temporal segmentation and labelling of video."""
