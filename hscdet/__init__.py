"""Object detectors on Histograms of Sparse Codes, trained and run on a CPU."""

from hscdet.lazy import exports

__version__ = "0.1.0"

__getattr__, __dir__ = exports(
    __name__,
    {
        "Dataset": "data.dataset",
        "Detections": "detector.detections",
        "Detector": "detector.detector",
        "InputError": "errors",
        "anomaly": "workflows.anomaly",
        "classify": "workflows.classify",
        "demo": "workflows.demo",
        "detect": "workflows.detect",
        "dictionary": "workflows.dictionary",
        "evaluate": "workflows.scoring",
        "label": "workflows.label",
        "load": "detector.loading",
        "read_dataset": "data.layouts",
        "set_threads": "parallel",
        "show": "workflows.show",
        "test": "workflows.scoring",
        "train": "training.run",
        "features": "features",
        "sparse": "sparse",
        "video": "video",
    },
)
