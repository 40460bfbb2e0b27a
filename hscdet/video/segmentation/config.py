"""The config of `hscdet label`. `docs/configs.md` describes each key."""

from typing import Literal

from pydantic import Field

from hscdet.features import regions
from hscdet.storage.settings import OneOrMore, Settings
from hscdet.video.segmentation.changes import CONTEXT_FRAMES


class LabelConfig(Settings):
    descriptors: OneOrMore[regions.RegionDescriptorName] = Field(default=("hsc", "colour"), min_length=1, max_length=16)
    codebook: str | None = None
    longest_side: int = Field(default=80, ge=16, le=4096)
    window: int = Field(default=128, ge=2 * CONTEXT_FRAMES, le=4096)
    inputs: int = Field(default=24, ge=1, le=100)
    degree: Literal[1, 2] = 1
    ridge: float = Field(default=3.0, ge=0, le=1e6)
    signals: int = Field(default=8, ge=1, le=10_000)
    rule: Literal["contrast", "third-difference"] = "contrast"
    threshold: float = Field(default=0.75, gt=0, le=1e6)
    same_subject: float = Field(default=0.25, ge=0, le=1e6)

    def get_unused_keys(self) -> dict[str, str]:
        if any(name in regions.DEFAULT_DICTIONARIES for name in self.descriptors):
            return {}
        return {"codebook": f"only the descriptors {', '.join(regions.DEFAULT_DICTIONARIES)} use it"}
