from . import features as features
from . import sparse as sparse
from . import video as video
from .core.detections import Detections as Detections
from .core.errors import InputError as InputError
from .datasets.dataset import Dataset as Dataset
from .datasets.layouts import read_dataset as read_dataset
from .detector.detector import Detector as Detector
from .detector.loading import load as load
from .runtime.parallel import set_threads as set_threads
from .workflows import anomaly as anomaly
from .workflows import classify as classify
from .workflows.demo import demo as demo
from .workflows.detect import detect as detect
from .workflows.dictionary import dictionary as dictionary
from .workflows.label import label as label
from .workflows.scoring import evaluate as evaluate
from .workflows.scoring import test as test
from .workflows.show import show as show
from .workflows.train import train as train

__version__: str
