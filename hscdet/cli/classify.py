"""`hscdet classify fit`, `test` and `predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hscdet
from hscdet.cli.common import (
    Config,
    IncludeTrained,
    Overrides,
    Overwrite,
    add_common_options,
    continue_on_error,
    print_output,
)

app = Typer(help="Classify whole images.", rich_markup_mode=None)

ClassDirectories = Annotated[
    str, Argument(metavar="DATA", help="A directory with a subdirectory of images for each class, or with splits.")
]
ModelFile = Annotated[Path, Option(metavar="FILE", help="Written by `classify fit`.")]


@app.command()
@add_common_options
def fit(
    data: ClassDirectories,
    out: Annotated[Path, Option(metavar="FILE", help="Receives the classifier.")],
    config: Config = "classify",
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a classifier."""
    classifier = hscdet.classify.fit(data, out, config=config, overrides=overrides, overwrite=overwrite)
    print_output({"model": str(out), "classes": classifier.labels}, f"Wrote {out}")


@app.command()
@add_common_options
def test(data: ClassDirectories, model: ModelFile, include_trained: IncludeTrained = False) -> None:
    """Measure a classifier's accuracy."""
    scores = hscdet.classify.test(data, model, include_trained=include_trained)
    summary_rows = ("mean of classes", scores["mean_class_accuracy"]), ("all images", scores["accuracy"])
    rows = [*scores["classes"].items(), *summary_rows]
    name_width = max(len(name) for name, _ in rows)
    lines = [f"{name:{name_width}}{100 * accuracy:8.1f}" for name, accuracy in rows]
    if scores["untrained"]:
        lines.append(f"not in the model, and left out: {', '.join(scores['untrained'])}")
    print_output(scores, "\n".join(lines))


@app.command()
@add_common_options
def predict(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Images, or directories of them.")], model: ModelFile
) -> None:
    """Label images."""
    with continue_on_error() as on_problem:
        for source, (label, score) in hscdet.classify.predict(inputs, model, on_problem=on_problem):
            print_output({"source": source, "label": label, "score": score}, f"{source}: {label} {score:.2f}")
