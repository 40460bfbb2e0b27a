"""YOLO: one text file of normalized boxes for each image, with class names in a YAML file or a class list."""

from hscdet.datasets.formats.yolo.discovery import discover_layouts

__all__ = ["discover_layouts"]
