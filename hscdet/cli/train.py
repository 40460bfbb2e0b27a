"""`hscdet train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import hscdet
from hscdet.cli.common import (
    Classes,
    Config,
    Data,
    Format,
    Overrides,
    Overwrite,
    Scheduler,
    Split,
    add_common_options,
    print_output,
)


@add_common_options
def train(
    data: Data,
    out: Annotated[
        Path,
        Option(
            metavar="RUN", help="Receives model.npz, config.toml and report.html. Repeating the command resumes it."
        ),
    ],
    classes: Classes = None,
    split: Split = None,
    format: Format = None,
    config: Config = "auto",
    overrides: Overrides = None,
    schedule: Annotated[
        float | None, Option("--schedule", metavar="X", help="Multiply the training length. Default: 1.")
    ] = None,
    init_from: Annotated[
        str | None, Option("--init-from", metavar="MODEL", help="Continue from this head, with any classes.")
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Train a detector on labelled images."""
    detector = hscdet.train(
        data,
        out,
        classes=classes,
        split=split,
        format=format,
        config=config,
        overrides=overrides,
        schedule=schedule,
        init_from=init_from,
        overwrite=overwrite,
        scheduler=scheduler,
    )
    model_path = out / "model.npz"
    print_output({"model": str(model_path), "held_out": detector.provenance["held_out"]}, f"Wrote {model_path}")
