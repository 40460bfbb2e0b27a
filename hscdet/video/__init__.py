"""Cutting video into labelled segments, and finding its unusual moments."""

from hscdet.lazy import exports

__getattr__, __dir__ = exports(__name__, {"SFA": "estimator"})
