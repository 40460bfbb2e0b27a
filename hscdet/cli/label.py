"""`hscdet label`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import hscdet
from hscdet.cli.common import Config, Overrides, Overwrite, add_common_options, continue_on_error, print_output

if TYPE_CHECKING:
    from hscdet.workflows.label import LabelResult

TABLE_HEADER = "  start     end  from (s)    to (s)  label"
ROW_FORMAT = "{start:7} {end:7} {start_time:9.2f} {end_time:9.2f}  {label}"


@add_common_options
def label(
    video: Annotated[str, Argument(metavar="VIDEO", help="A video, a directory of frames, or a stream.")],
    segments: Annotated[int | None, Option(metavar="N", help="Default: as many as the video has.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Receives tables of segments and frames, and a timeline.")
    ] = None,
    frames: Annotated[
        int | None, Option(metavar="N", help="Also write every n-th frame, in a directory for each label.")
    ] = None,
    config: Config = "label",
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Split a video where its subject changes, and label every frame."""
    from hscdet.workflows.label import StreamInterrupt

    with continue_on_error() as on_problem:
        try:
            result = hscdet.label(
                video,
                segments,
                config=config,
                overrides=overrides,
                out=out,
                frames=frames,
                overwrite=overwrite,
                on_problem=on_problem,
            )
        except StreamInterrupt as interrupt:
            _print_segments(interrupt.result)
            raise
        _print_segments(result)


def _print_segments(result: LabelResult) -> None:
    print_output(result, "\n".join([TABLE_HEADER, *map(ROW_FORMAT.format_map, result["segments"])]))
