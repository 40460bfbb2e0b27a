"""`hscdet dictionary`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hscdet
from hscdet.cli.common import Config, Overrides, Overwrite, add_common_options, print_output


@add_common_options
def dictionary(
    images: Annotated[Path, Argument(metavar="IMAGES", help="A directory of images, or one image.")],
    out: Annotated[Path, Option(metavar="FILE", help="Receives the dictionary.")],
    config: Config = "patches-5x5",
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a dictionary from images."""
    atoms = hscdet.dictionary(images, out, config=config, overrides=overrides, overwrite=overwrite)
    print_output({"dictionary": str(out), "atoms": len(atoms)}, f"Wrote {len(atoms)} atoms to {out}")
