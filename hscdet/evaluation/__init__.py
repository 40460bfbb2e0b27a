"""Metrics that compare detections with ground truth. Nothing here depends on a model."""
