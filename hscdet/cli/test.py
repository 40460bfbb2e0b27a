"""`hscdet test`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import hscdet
from hscdet.cli import common
from hscdet.cli.common import Classes, Data, Exhaustive, Format, MaxSize, MinSize, Overwrite, Split
from hscdet.report.table import format_score_table


@common.add_common_options
def test(
    data: Data,
    model: Annotated[
        list[str] | None, Option(metavar="M", help=f"{common.MODEL_HELP} Repeat it to compare. Default: person.")
    ] = None,
    classes: Classes = None,
    split: Split = None,
    format: Format = None,
    min_size: MinSize = None,
    max_size: MaxSize = None,
    exhaustive: Exhaustive = False,
    include_trained: common.IncludeTrained = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Receives the detections and a report page.")] = None,
    overwrite: Overwrite = False,
    scheduler: common.Scheduler = None,
) -> None:
    """Run models over labelled images, and score them side by side."""
    scores = hscdet.test(
        data,
        model or "person",
        classes=classes,
        split=split,
        format=format,
        min_size=min_size,
        max_size=max_size,
        exhaustive=exhaustive,
        include_trained=include_trained,
        out=out,
        overwrite=overwrite,
        scheduler=scheduler,
    )
    common.print_output(scores, format_score_table(scores))
