"""The config of `hscdet classify fit`. `docs/configs.md` describes each key."""

from typing import Annotated, Literal

from pydantic import Field

from hscdet.sparse.codebooks import CodebookSettings, CoderName
from hscdet.sparse.pooling import Pooling
from hscdet.storage.settings import OneOrMore, Settings

DescriptorName = Literal["sift", "hsc", "colour"]
PatchSize = Annotated[int, Field(ge=8, le=128, multiple_of=4)]
PyramidSide = Annotated[int, Field(ge=1, le=8)]


class CodingSettings(CodebookSettings):
    codebook: str | None = None  # a shipped name or a file; by default it is learned from the training images
    coder: CoderName = "omp"
    step: int = Field(default=6, ge=2, le=64)

    def get_unused_keys(self) -> dict[str, str]:
        """Map each key that neither the coder nor codebook learning uses to the reason."""
        method = None if self.codebook else self.method
        source = "a given codebook" if self.codebook else f"method={method}"
        is_used = {
            "method": method is not None,
            "atoms": method is not None,
            "samples": method is not None,
            "iterations": method not in (None, "random"),
            "sparsity": method == "ksvd" or self.coder in ("omp", "llc"),
            "alpha": method == "online" or self.coder == "lasso",
            "positive": method == "online" or self.coder == "lasso",
        }
        return {key: f"neither {source} nor coder={self.coder} uses it" for key in is_used if not is_used[key]}


class SIFTSettings(CodingSettings):
    sizes: OneOrMore[PatchSize] = Field(default=(16,), min_length=1, max_length=32)
    root: bool = False


class HSCSettings(CodingSettings):
    dictionary: str = "patches-5x5"
    channels: int = Field(default=32, ge=1, le=256)
    block: int = Field(default=3, ge=1, le=8)


class ClassifierConfig(Settings):
    seed: int = Field(default=0, ge=0, lt=2**32)
    descriptors: OneOrMore[DescriptorName] = Field(default=("sift",), min_length=1, max_length=16)
    longest_side: int = Field(default=300, ge=16, le=4096)
    pooling: Pooling = "max"
    levels: OneOrMore[PyramidSide] = Field(default=(1, 2, 4), min_length=1, max_length=16)
    power: float = Field(default=1.0, gt=0, le=2)
    C: float = Field(default=10.0, ge=1e-12, le=1e12)
    sift: SIFTSettings = SIFTSettings()
    hsc: HSCSettings = HSCSettings()

    @property
    def coding_settings(self) -> dict[str, CodingSettings]:
        """The settings of each selected descriptor that has a codebook, in the order of `descriptors`."""
        return {name: getattr(self, name) for name in self.descriptors if name != "colour"}

    def get_unused_keys(self) -> dict[str, str]:
        """Map each key that has no effect under this config to the reason."""
        unused: dict[str, str] = {}
        for name, settings in (("sift", self.sift), ("hsc", self.hsc)):
            if name in self.descriptors:
                reasons = settings.get_unused_keys()
            else:
                reasons = dict.fromkeys(type(settings).model_fields, f"descriptors does not include {name}")
            unused |= {f"{name}.{key}": reason for key, reason in reasons.items()}
        if not self.coding_settings:
            unused |= dict.fromkeys(("pooling", "levels", "power"), "the colour descriptor has fixed pooling")
        return unused
