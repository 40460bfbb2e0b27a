"""Files on disk: the archive format, configs and the output planner."""
