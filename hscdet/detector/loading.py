"""Opening a model by name or path."""

from pathlib import Path

from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.core.paths import PathLike
from hscdet.detector.detector import DETECTOR_FORMAT, Detector
from hscdet.detector.dpm.scanner import merge_scanners
from hscdet.detector.dpm.voc_release5 import GrammarModelError, read_voc_model
from hscdet.runtime.progress import log
from hscdet.storage import files

MODEL_FILE = "model.npz"  # the name of the model in a run directory


def load(model: PathLike | Detector = "person") -> Detector:
    """Open a detector. Opening a file never runs code from it.

    Args:
        model: The name of a shipped model, a model file, a run directory, a voc-release5 `.mat` file, or a directory
            of models that share their feature, which become one detector. A `Detector` is returned as it is.

    Raises:
        InputError: `model` does not exist, is damaged, or was written by a newer hscdet.

    Example:
        >>> hscdet.load("voc").labels[:2]
        ['aeroplane', 'bicycle']
    """
    if isinstance(model, Detector):
        return model
    path = files.resolve_name(model, "model", files.list_shipped_files("weights", ".npz"))
    if (path / MODEL_FILE).is_file():
        return _load_file(path / MODEL_FILE)
    return _load_directory(path) if path.is_dir() else _load_file(path)


def _load_file(path: Path) -> Detector:
    if path.suffix.lower() == ".mat":
        scanner, object_class = read_voc_model(path)
        return Detector(scanner, (object_class,))
    return DETECTOR_FORMAT.load(path, Detector.from_dict)


def _load_directory(directory: Path) -> Detector:
    detectors = []
    for path in files.list_files(directory, {".mat", ".npz"}):
        try:
            detectors.append(_load_file(path))
        except GrammarModelError as error:
            log.warning("Skipped %s", error)
    if not detectors:
        raise InputError(f"{directory}: holds no {MODEL_FILE}, and no other .npz or .mat model")
    if len(detectors) == 1:
        return detectors[0]
    scanner = merge_scanners([detector.scanner for detector in detectors])
    if scanner is None or any(detector.rescorer for detector in detectors):
        raise InputError(f"{directory}: its models use different features, so they cannot be joined; name one of them")
    classes = tuple(object_class for detector in detectors for object_class in detector.classes)
    provenance = {
        key: sorted({value for detector in detectors for value in detector.provenance.get(key, [])})
        for key in ("images", "signatures")
    }
    with wrap_read_errors(directory, "directory of models"):
        return Detector(scanner, classes, provenance=provenance)
