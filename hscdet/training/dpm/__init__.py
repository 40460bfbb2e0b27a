"""Training stages of the deformable part model."""
