"""`hscdet demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import hscdet
from hscdet.cli.common import Overwrite, add_common_options, print_score_table


@add_common_options
def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Receives the models, a report and images. Default: hscdet-demo.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train HSC and HOG on a built-in synthetic data set, and run the result on a real image."""
    print_score_table(hscdet.demo(out, overwrite=overwrite))
