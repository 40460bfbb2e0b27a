"""The config of `hscdet anomaly fit`. `docs/configs.md` describes each key."""

from typing import Annotated, Literal

from pydantic import Field

from hscdet.features import regions
from hscdet.storage.settings import Settings

MAX_SAMPLES = 10_000_000

GridSide = Annotated[int, Field(ge=1, le=64)]


class AnomalyConfig(Settings):
    seed: int = Field(default=0, ge=0, lt=2**32)
    method: Literal["scene", "kmeans", "reconstruction"] = "scene"
    longest_side: int = Field(default=240, ge=32, le=2048)
    descriptor: regions.RegionDescriptorName = "sc"
    codebook: str | None = None
    grid: tuple[GridSide, GridSide] = (3, 4)
    centres: int = Field(default=500, ge=1, le=8192)
    samples: int = Field(default=4000, ge=2, le=MAX_SAMPLES)
    appearance: float = Field(default=0.1, ge=0, le=1000)
    smoothing: int = Field(default=11, ge=1, le=1000)
    score_smoothing: float = Field(default=5.0, ge=0, le=1000)

    @property
    def uses_motion(self) -> bool:
        return self.method == "scene" or self.descriptor == "hof"

    def get_unused_keys(self) -> dict[str, str]:
        """Map each key that has no effect under this config to the reason."""
        if self.method == "scene":
            grid_keys = "descriptor", "codebook", "grid", "samples"
            unused = dict.fromkeys(grid_keys, "only method=kmeans and method=reconstruction use it")
            if not self.appearance:
                unused["centres"] = "appearance is 0"
            return unused
        unused = {"appearance": "only method=scene uses it"}
        if self.descriptor not in regions.DEFAULT_DICTIONARIES:
            unused["codebook"] = f"descriptor={self.descriptor} has no codebook"
        return unused
