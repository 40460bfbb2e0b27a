"""`hscdet evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hscdet
from hscdet.cli import common
from hscdet.cli.common import Classes, Data, Format, Overwrite, Split
from hscdet.report.table import format_score_table


@common.add_common_options
def evaluate(
    data: Data,
    detections: Annotated[
        list[Path],
        Argument(metavar="DETECTIONS...", help="VOC or COCO results, Ultralytics predictions, or JSON lines."),
    ],
    classes: Classes = None,
    split: Split = None,
    format: Format = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Receives a report page.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score any detector's result files."""
    scores = hscdet.evaluate(
        data, detections, classes=classes, split=split, format=format, out=out, overwrite=overwrite
    )
    common.print_output(scores, format_score_table(scores))
