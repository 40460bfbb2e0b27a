"""The config of a deformable part model. `docs/configs.md` describes each key."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from hscdet.detector.dpm.model import MAX_DISPLACEMENT
from hscdet.storage.settings import Settings
from hscdet.training.config import MAX_CACHE_MB, CellSize, ClassSettings, SplitSettings, TrainingConfig

Area = Annotated[float, Field(ge=16, le=40_000)]  # in square pixels
Height = Annotated[float, Field(ge=4, le=1_000_000)]  # in pixels
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Regularization = Annotated[float, Field(gt=0, le=1000)]


class ProjectionSettings(Settings):
    channels: int = Field(default=0, ge=0, le=4096)
    source: Literal["model", "data"] = "model"


class ModelSettings(ClassSettings):
    """The settings that may differ between classes."""

    components: int = Field(default=1, ge=1, le=12)
    window_area: tuple[Area, Area] = (3000, 5000)
    context: int = Field(default=0, ge=0, le=4)
    mirror: Literal["pair", "positives", "none"] = "pair"
    min_size: Height | None = None
    max_size: Height | None = None
    enlargement: float = Field(default=1.0, ge=0.001, le=8)
    parts: int = Field(default=0, ge=0, le=32)
    part_size: int = Field(default=6, ge=2, le=16)
    reach: int = Field(default=4, ge=0, le=MAX_DISPLACEMENT)
    C: Regularization = 0.03
    parts_C: Regularization = 0.01
    negatives: Literal["all", "near", "background"] = "all"
    box_regression: bool = True


class SearchSettings(Settings):
    levels_per_octave: int = Field(default=8, ge=1, le=40)
    overhang: float = Field(default=0.25, ge=0, le=1)
    sharp_parts: bool = False
    survivors: float = Field(default=1.0, ge=0, le=1)


class ContextSettings(Settings):
    words: int = Field(default=0, ge=0, le=512)
    axes: int = Field(default=48, ge=1, le=128)
    images: Count = 5000
    searched: int = Field(default=1000, ge=0, le=10_000_000)


class TrainingSettings(SplitSettings):
    refit: bool = True
    rounds: int = Field(default=2, ge=1, le=20)
    part_rounds: int = Field(default=2, ge=1, le=20)
    positives: Count = 600
    negative_overlap: float = Field(default=0.3, gt=0, le=0.5)
    mining_levels: int = Field(default=4, ge=1, le=40)
    mining_images: Count = 2000
    early_images: Count | None = None
    negatives_per_image: int = Field(default=12, ge=1, le=100_000)
    mining_megapixels: float = Field(default=1000, gt=0, le=1e9)
    cache_mb: int = Field(default=1000, ge=1, le=MAX_CACHE_MB)
    scout: str | None = None
    teacher: str | None = None


class DpmConfig(TrainingConfig[ModelSettings]):
    PATH_KEYS: ClassVar[tuple[str, ...]] = "hsc.dictionary", "training.scout", "training.teacher"

    model_type: Literal["dpm"] = "dpm"
    cell_size: CellSize = 8
    projection: ProjectionSettings = ProjectionSettings()
    search: SearchSettings = SearchSettings()
    context: ContextSettings = ContextSettings()
    training: TrainingSettings = TrainingSettings()
    model: ModelSettings = ModelSettings()
