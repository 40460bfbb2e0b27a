"""Run `hscdet test` from a checkout, without installing the package."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from hscdet.cli import main

main(["test", *sys.argv[1:]])
