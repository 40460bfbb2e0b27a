"""`hscdet.demo`: HSC against HOG on a small synthetic data set, with no download."""

from pathlib import Path

import cv2
import numpy as np
from skimage import data as sample_images

from hscdet.core.boxes import compute_intersections
from hscdet.core.images import convert_to_rgb
from hscdet.core.paths import PathLike
from hscdet.datasets.dataset import Dataset
from hscdet.detector.detector import Detector
from hscdet.detector.loading import load
from hscdet.evaluation.records import Scores
from hscdet.media.images import write_image
from hscdet.report.drawing import draw_detections
from hscdet.runtime.progress import log
from hscdet.storage.outputs import plan_output_directory
from hscdet.workflows.scoring import test
from hscdet.workflows.train import train

DEFAULT_DIRECTORY = "hscdet-demo"
MODEL_NAMES = {"hsc": "hsc-model.npz", "hog": "hog-model.npz"}
TEST_OUTPUT_PATTERNS = "report.html", "scores.json", "hsc-model/**/*", "hog-model/**/*"
# Images in scikit-image's wheel that show no person. The two splits share no face and no background.
BACKGROUNDS = {
    "train": (
        "coffee",
        "rocket",
        "brick",
        "grass",
        "coins",
        "immunohistochemistry",
        "page",
        "cat",
        "hubble_deep_field",
    ),
    "test": ("stereo_motorcycle", "gravel", "text", "moon"),
}
VOC_EXAMPLE_IMAGES = "astronaut", "camera", "cat", "stereo_motorcycle"
FACE_INDICES = {"train": slice(0, 70), "test": slice(70, 100)}  # into the 100 faces of `lfw_subset`
IMAGE_COUNTS = {"train": 60, "test": 40}
IMAGE_SIZE = 256
FACE_SIZE_RANGE = 32, 88
MAX_FACES_PER_IMAGE = 4
BLEND_FRACTION = 0.12  # of a face's size; a hard edge would be an easy cue for the detector


class DemoScores(Scores):
    """The result of `demo`. `synthetic` is always true: the scores are not those of real data."""

    synthetic: bool


def demo(out: PathLike | None = None, *, overwrite: bool = False) -> DemoScores:
    """Train a face detector on HSC and one on HOG, score both, and run the first on a real image.

    Args:
        out: Receives both models, the report, `astronaut.png`, and the detections of `voc` in four images.
            The default is `hscdet-demo`, where the results of an earlier demo are replaced.
        overwrite: Whether to replace earlier results in `out`.

    Returns:
        The result of `hscdet.test`, with `"synthetic": True`.

    Raises:
        InputError: `out` is not empty and `overwrite` is false, or a file that hscdet did not write would be replaced.

    Example:
        >>> scores = hscdet.demo("demo-output")
        >>> [model["name"] for model in scores["models"]]
        ['hsc-model', 'hog-model']
    """
    directory = Path(DEFAULT_DIRECTORY if out is None else out)
    overwrite = overwrite or (out is None and (directory / MODEL_NAMES["hsc"]).exists())
    with plan_output_directory(directory, inputs=[], overwrite=overwrite) as plan:
        assert plan
        model_paths = {feature: plan.add_file(name) for feature, name in MODEL_NAMES.items()}
        face_image_path = plan.add_file("astronaut.png")
        voc_image_paths = {name: plan.add_file(f"{name}-voc.png") for name in VOC_EXAMPLE_IMAGES}
        for pattern in TEST_OUTPUT_PATTERNS:
            plan.check_pattern(pattern)

        log.info("The demo's data set is synthetic: scikit-image's faces, pasted on its other images.")
        training_set = build_face_dataset("train")
        for feature, path in model_paths.items():
            log.info("Training on %s", feature.upper())
            train(training_set, config="demo", overrides={"features": feature}).save(path)
        _write_example(load(model_paths["hsc"]), "astronaut", face_image_path, directory)
        voc_detector = load("voc")
        for name, path in voc_image_paths.items():
            _write_example(voc_detector, name, path, directory)
    models = [directory / name for name in MODEL_NAMES.values()]
    return {**test(build_face_dataset("test"), models, out=directory, overwrite=True), "synthetic": True}


def _write_example(detector: Detector, image_name: str, path: Path, directory: Path) -> None:
    """Draw the detections on one of scikit-image's images. `path` may be a staging path for a file in `directory`."""
    image = _load_sample_image(image_name)
    detections = detector.detect(image)
    write_image(path, draw_detections(image, detections))
    log.info("%s: detected %s", directory / path.name, ", ".join(detections.labels) or "nothing")


def _load_sample_image(name: str) -> np.ndarray:
    image = getattr(sample_images, name)()
    return convert_to_rgb(image[0] if isinstance(image, tuple) else image)  # a stereo pair is a tuple


def build_face_dataset(split: str) -> Dataset:
    """Build the "train" or "test" split of the synthetic data set."""
    rng = np.random.default_rng(len(split))
    backgrounds = list(map(_load_sample_image, BACKGROUNDS[split]))
    faces = sample_images.lfw_subset()[FACE_INDICES[split]]
    scenes = [_compose_scene(backgrounds[index % len(backgrounds)], faces, rng) for index in range(IMAGE_COUNTS[split])]
    images, boxes = zip(*scenes, strict=True)
    return Dataset(Dataset.from_arrays(images, boxes, "face").samples, f"synthetic faces ({split})")


def _compose_scene(
    background: np.ndarray, faces: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Paste non-overlapping faces on a random crop of `background`. Return the image and the boxes."""
    crop_size = int(min(background.shape[:2]) * rng.uniform(0.5, 1))
    top, left = (rng.integers(length - crop_size + 1) for length in background.shape[:2])
    crop = background[top : top + crop_size, left : left + crop_size]
    image = cv2.resize(crop, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)
    boxes = np.empty((0, 4))
    for face in rng.choice(faces, MAX_FACES_PER_IMAGE):
        size = int(rng.integers(*FACE_SIZE_RANGE))
        x, y = rng.integers(IMAGE_SIZE - size, size=2)
        box = np.array([x, y, x + size, y + size], float)
        if not compute_intersections(boxes, box).any():
            _blend_face(image[y : y + size, x : x + size], face, rng)
            boxes = np.vstack([boxes, box])
    return image, boxes


def _blend_face(region: np.ndarray, face: np.ndarray, rng: np.random.Generator) -> None:
    """Alpha-blend a grey `face`, with noise, into the square `region` in place."""
    size = len(region)
    edge_distances = np.minimum(np.arange(size), np.arange(size)[::-1])
    ramp = np.minimum(edge_distances / (BLEND_FRACTION * size), 1)
    alpha = np.outer(ramp, ramp)[..., None]
    pixels = 255 * cv2.resize(face, (size, size), interpolation=cv2.INTER_CUBIC)[..., None]
    pixels = pixels + rng.normal(0, 2, pixels.shape)
    region[:] = np.clip(alpha * pixels + (1 - alpha) * region, 0, 255)
