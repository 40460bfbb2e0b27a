"""The paper's two tables for PASCAL VOC 2007: train on `trainval`, and print each class's `ap07` on `test`.

usage: voc.py VOC RUNS [root | parts | CONFIG ...]

The directory voc-release5 must hold the teacher. RUNS stores each model and its scores, so the command resumes.
"""

import json
import sys
from pathlib import Path

from common import measure_process

TABLES = {"root": ["voc-hog-root", "voc-hsc-root"], "parts": ["voc-hog-parts", "voc-hsc-parts"]}
# Ren and Ramanan's results, in the alphabetical order of the classes, and then the mean.
PUBLISHED_AP = {
    "voc-hog-root": "20.5 47.7 9.2 11.3 18.3 35.4 40.8 4.0 12.2 23.4 "
    "11.2 2.6 41.0 30.3 21.0 6.6 11.8 16.0 31.5 32.5 21.4",
    "voc-hsc-root": "25.3 49.2 6.2 15.4 24.0 44.3 45.6 12.0 15.6 27.7 "
    "16.1 10.8 43.3 42.7 28.5 10.8 20.9 25.1 34.4 39.8 26.9",
    "voc-hog-parts": "30.3 56.4 9.7 15.6 23.2 49.1 51.1 14.9 19.6 21.6 "
    "19.6 10.7 56.0 47.3 40.0 12.8 16.7 27.9 41.0 39.5 30.1",
    "voc-hsc-parts": "32.2 58.3 11.5 16.3 30.6 49.9 54.8 23.5 21.5 27.7 "
    "34.0 13.7 58.1 51.6 39.9 12.4 23.5 34.4 47.4 45.2 34.3",
}

data, runs_directory, columns = sys.argv[1], Path(sys.argv[2]), {}
for config in (config for name in sys.argv[3:] or TABLES for config in TABLES.get(name, [name])):
    run_directory, scores_path = runs_directory / config, runs_directory / f"{config}.json"
    if not scores_path.exists():
        _, cpu_seconds, peak_megabytes, _ = measure_process(
            "-m", "hscdet", "train", data, "--config", config, "--out", run_directory
        )
        test_process = measure_process("-m", "hscdet", "test", data, "--model", run_directory, "--json")
        [scores] = json.loads(test_process.output)["models"]
        scores_path.write_text(
            json.dumps(scores | {"core_hours": cpu_seconds / 3600, "gigabytes": peak_megabytes / 1024})
        )
    scores = json.loads(scores_path.read_text())
    print(f"{config}: trained in {scores['core_hours']:.2f} core-hours and {scores['gigabytes']:.1f} GB")
    ap_values = {label: metrics["ap07"] for label, metrics in scores["classes"].items()} | {"mean": scores["map07"]}
    columns |= {"": list(ap_values), f"`{config}`": [f"{100 * value:.1f}" for value in ap_values.values()]}
    if config in PUBLISHED_AP:
        _, feature, model = config.split("-")
        columns[f"paper's {feature.upper()} {model}"] = PUBLISHED_AP[config].split()
for row in (columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)):
    print("|", " | ".join(row), "|")
