"""`hscdet show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hscdet
from hscdet.cli.common import MODEL_HELP, Overwrite, add_common_options, print_output


@add_common_options
def show(
    model: Annotated[str, Argument(metavar="MODEL", help=f"{MODEL_HELP} Or a dictionary.")],
    out: Annotated[Path, Option(metavar="DIR", help="Receives the figures.")],
    image: Annotated[
        Path | None, Argument(metavar="[IMAGE]", help="Also draw this image's features and the model's response.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a dictionary, a model's filters and parts, or its response to an image."""
    paths = [str(path) for path in hscdet.show(model, image, out=out, overwrite=overwrite)]
    print_output({"pictures": paths}, "\n".join(paths))
