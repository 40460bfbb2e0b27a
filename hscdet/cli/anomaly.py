"""`hscdet anomaly fit` and `hscdet anomaly score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import hscdet
from hscdet.cli.common import (
    Config,
    Overrides,
    Overwrite,
    Scheduler,
    add_common_options,
    continue_on_error,
    print_output,
)

if TYPE_CHECKING:
    from hscdet.workflows.anomaly import AnomalyResult

app = Typer(help="Find unusual events in video from a fixed camera.", rich_markup_mode=None)

CLIPS_HELP = "Videos, directories of frames, or directories of those."
METRIC_TITLES = {
    "auc": "frame AUC",
    "eer": "EER",
    "f1": "F1 at each clip's best threshold",
    "pixel_auc": "pixel AUC",
    "pixel_eer": "pixel EER",
}


@app.command()
@add_common_options
def fit(
    normal: Annotated[list[str], Argument(metavar="NORMAL...", help=CLIPS_HELP)],
    out: Annotated[Path, Option(metavar="FILE", help="Receives the model.")],
    config: Config = "anomaly",
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn a scene's normal activity."""
    model = hscdet.anomaly.fit(normal, out, config=config, overrides=overrides, overwrite=overwrite)
    print_output({"model": str(out), "threshold": model.threshold}, f"Wrote {out}")


@app.command()
@add_common_options
def score(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help=CLIPS_HELP)],
    model: Annotated[Path, Option(metavar="FILE", help="Written by `anomaly fit`.")],
    truth: Annotated[Path | None, Option(metavar="FILE", help="UCSD's .m file, or a CSV of video, start, end.")] = None,
    threshold: Annotated[float | None, Option(metavar="T", help="Default: the model's.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Receives tables, plots and heat-map videos.")] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Score each frame, and list the unusual events."""
    with continue_on_error() as on_problem:
        result = hscdet.anomaly.score(
            inputs,
            model,
            truth=truth,
            threshold=threshold,
            out=out,
            overwrite=overwrite,
            on_problem=on_problem,
            scheduler=scheduler,
        )
        print_output(result, _format_result(result))


def _format_result(result: AnomalyResult) -> str:
    lines = []
    for video in result["videos"]:
        descriptions = [
            f"frames {event['start']} to {event['end']} ({event['start_time']:.1f} s), "
            f"score {event['score']:.2f} at {[round(coordinate) for coordinate in event['box']]}"
            for event in video["events"]
        ]
        lines += [f"{video['source']}: {description}" for description in descriptions or ["nothing unusual"]]
    for key, title in METRIC_TITLES.items():
        if isinstance(value := result.get(key), float):
            lines.append(f"{title}: {100 * value:.1f}")
    return "\n".join(lines)
