"""The implementations of `Scanner` and `Rescorer` that a model file can name."""

from hscdet.detector.dpm.context import ContextRescorer
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.exclusion import ExclusionRescorer
from hscdet.detector.network.scanner import NetworkScanner
from hscdet.detector.scanner import Rescorer, Scanner

SCANNER_KINDS: dict[str, type[Scanner]] = {DpmScanner.kind: DpmScanner, NetworkScanner.kind: NetworkScanner}
RESCORER_KINDS: dict[str, type[Rescorer]] = {
    ContextRescorer.kind: ContextRescorer,
    ExclusionRescorer.kind: ExclusionRescorer,
}
