"""Annotated data sets and result files, independent of any model."""
