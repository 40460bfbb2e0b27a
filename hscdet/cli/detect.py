"""`hscdet detect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import hscdet
from hscdet.cli import common
from hscdet.cli.common import Exhaustive, MaxSize, MinSize, Overwrite

if TYPE_CHECKING:
    from hscdet.workflows.job_runner import Result


@common.add_common_options
def detect(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...", help="Images, directories, videos, stream URLs, camera:DEVICE, or - for standard input."
        ),
    ],
    model: Annotated[str, Option(metavar="M", help=common.MODEL_HELP)] = "person",
    threshold: Annotated[
        float | None, Option(metavar="T", help="The minimum score, from 0 to 1. Default: the model's.")
    ] = None,
    min_size: MinSize = None,
    max_size: MaxSize = None,
    every: Annotated[
        int, Option(metavar="N", help="Process every n-th frame of a video, or image of a directory.")
    ] = 1,
    exhaustive: Exhaustive = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write copies of the inputs with the boxes drawn.")] = None,
    overwrite: Overwrite = False,
    scheduler: common.Scheduler = None,
) -> None:
    """Find objects in images, videos and live streams."""
    with common.continue_on_error() as on_problem:
        hscdet.detect(
            inputs,
            model,
            threshold=threshold,
            min_size=min_size,
            max_size=max_size,
            every=every,
            exhaustive=exhaustive,
            out=out,
            overwrite=overwrite,
            on_result=_print_result,
            on_problem=on_problem,
            scheduler=scheduler,
        )


def _print_result(result: Result) -> None:
    position = "" if result.frame is None else f" frame {result.frame} ({result.time:.2f} s)"
    descriptions = [
        f"{label} {score:.2f} at {[round(coordinate) for coordinate in box]}"
        for box, score, label in result.detections.iterate_rows()
    ]
    common.print_output(result.to_record(), f"{result.source}{position}: {'; '.join(descriptions) or 'nothing found'}")
