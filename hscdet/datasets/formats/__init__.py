"""One module for each annotation format, and the helpers that formats share.

A format's module has `discover_layouts(directory) -> list[Layout]`, which is empty if the format is absent, and an
entry in `datasets.layouts.FORMATS`.
"""
