"""The deformable part model: its parameters and its scanner."""
