"""Whole-image classification on pooled sparse codes."""
