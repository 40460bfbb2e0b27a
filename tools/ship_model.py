"""Copy a run's model to weights/, without the thumbnails of its training images.

usage: ship_model.py RUN NAME
"""

import sys
from dataclasses import replace
from pathlib import Path

import hscdet

run_directory, name = sys.argv[1:]
detector = hscdet.load(run_directory)
provenance = {key: value for key, value in detector.provenance.items() if key != "signatures"}
replace(detector, provenance=provenance).save(Path(__file__).parents[1] / "weights" / f"{name}.npz")
