"""The process time of `hscdet detect` on one image, against a minimal Numba and OpenCV program.

usage: startup.py IMAGE
"""

import sys
import tempfile
from pathlib import Path

from common import BARE_PROGRAM, measure_median_seconds, measure_process

with tempfile.TemporaryDirectory() as directory:
    baseline_script = Path(directory, "baseline.py")
    baseline_script.write_text(BARE_PROGRAM)
    detect_command = ("-m", "hscdet", "detect", sys.argv[1], "--quiet")
    print(f"first run, compiling: {measure_process(*detect_command, NUMBA_CACHE_DIR=directory).wall_seconds:.1f} s")
    programs = {
        "baseline": lambda: measure_process(baseline_script),
        "hscdet detect": lambda: measure_process(*detect_command),
    }
    median_seconds = measure_median_seconds(programs, 15)
for name, seconds in median_seconds.items():
    print(f"{name:16}{seconds:6.2f} s{seconds / median_seconds['baseline']:6.2f}×")
