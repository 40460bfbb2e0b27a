"""The table of scores, for the terminal and for reports."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # every command imports this module, and must not pay for NumPy and OpenCV
    from hscdet.evaluation.records import ModelRecord, Scores

MODEL_COLUMNS = {"ap07": "AP07", "ap": "AP", "miss_rate": "miss rate"}
DIFFERENCE_COLUMNS = {"ap07": "AP07", "ap": "AP"}
COLUMN_GAP = 3


class Cell(NamedTuple):
    """A value, and the smaller text below it: an interval or a box count."""

    text: str
    detail: str = ""


class Table(NamedTuple):
    column_groups: list[tuple[str, list[str]]]  # a heading, and the columns under it
    rows: list[list[Cell]]  # each starts with its class
    notes: list[str]


def format_percent(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{100 * value:{sign}.1f}"


def format_interval(interval: Sequence[float] | None, sign: str = "") -> str:
    return f"[{','.join(format_percent(bound, sign) for bound in interval)}]" if interval else ""


def format_held_out_summary(label: str, figures: Mapping[str, Any]) -> str:
    """Format the line that `train` prints for a class, from its `ap`, `boxes` and optional `ap_interval`."""
    if figures["ap"] is None:
        return f"{label}: no image could be held out, so its AP is unknown and its scores are not calibrated"
    summary = f"{label}: AP {format_percent(figures['ap'])} on {figures['boxes']} held-out boxes"
    if interval := figures.get("ap_interval"):
        summary += f" (95% interval {' to '.join(map(format_percent, interval))})"
    return summary


def build_score_table(scores: Scores) -> Table:
    """Tabulate models side by side, in percent, and then each later model's difference from the first.

    The row of means covers only the classes that every model has.
    """
    models, comparison = scores["models"], scores.get("comparison")
    differences = comparison["differences"] if comparison else []
    labels = sorted({label for model in models for label in model["classes"]})
    rows = [
        _build_row(
            label,
            [model["classes"].get(label) for model in models],
            [record["classes"].get(label) for record in differences],
        )
        for label in labels
    ]
    notes = [f"{model['name']}: {note}" for model in models for note in _build_notes(model)]
    if comparison and len(labels) > 1 and (shared_labels := comparison["classes"]):
        rows.append(_build_row("mean", comparison["means"], [record["mean"] for record in differences]))
        if len(shared_labels) < len(labels):
            notes.insert(0, f"The mean covers only the classes of every model: {', '.join(shared_labels)}")
    elif len(models) == 1 and len(labels) > 1:
        mean = {key.replace("map", "ap"): value for key, value in models[0].items()}
        rows.append(_build_row("mean", [mean], []))
    if rows:
        notes.append("In brackets: 95% intervals, from a bootstrap over images.")
    column_groups = [(model["name"], list(MODEL_COLUMNS.values())) for model in models]
    column_groups += [
        (f"{record['name']} - {record['baseline']}", list(DIFFERENCE_COLUMNS.values())) for record in differences
    ]
    return Table(column_groups, rows, notes)


def format_score_table(scores: Scores) -> str:
    """Format the result of `test` or `evaluate` as text, with two lines for each class."""
    table = build_score_table(scores)
    lines = [["class", *(column for _, columns in table.column_groups for column in columns)]]
    for row in table.rows:
        lines += [[cell.text for cell in row], [f"  {row[0].detail}", *(cell.detail for cell in row[1:])]]
    widths = [max(map(len, column)) + COLUMN_GAP * (index > 0) for index, column in enumerate(zip(*lines, strict=True))]
    heading, start = " " * widths[0], 1
    for name, columns in table.column_groups:
        group = slice(start, start + len(columns))
        widths[start] += max(len(name) + COLUMN_GAP - sum(widths[group]), 0)
        heading += name.rjust(sum(widths[group]))
        start = group.stop
    body = [
        (line[0].ljust(widths[0]) + "".join(map(str.rjust, line[1:], widths[1:], strict=True))).rstrip()
        for line in lines
    ]
    return "\n".join([heading, *body, *table.notes])


def _build_row(
    label: str, records: Sequence[Mapping[str, Any] | None], differences: Sequence[Mapping[str, Any] | None]
) -> list[Cell]:
    box_count = next(record["boxes"] for record in records if record)
    cells = [_build_cell(record or {}, key, "") for record in records for key in MODEL_COLUMNS]
    cells += [_build_cell(record or {}, key, "+") for record in differences for key in DIFFERENCE_COLUMNS]
    return [Cell(label, f"{box_count} {'box' if box_count == 1 else 'boxes'}"), *cells]


def _build_cell(record: Mapping[str, Any], key: str, sign: str) -> Cell:
    return Cell(format_percent(record.get(key), sign), format_interval(record.get(f"{key}_interval"), sign))


def _build_notes(model: ModelRecord) -> list[str]:
    notes = list(model["notes"])
    if len(model["classes"]) == 1 and "recall" in (record := next(iter(model["classes"].values()))):
        precision, recall = format_percent(record["precision"]), format_percent(record["recall"])
        notes.append(f"at its default threshold, precision {precision} and recall {recall}")
    if details := model.get("coco_details"):
        metrics = _format_coco_metrics(model["coco"], details)
        notes.append(f"COCO {metrics} on {details['boxes']} boxes")
        if unlimited := details.get("unlimited"):
            notes.append(
                "COCO counts only 100 detections per image and class, and some images have more objects; "
                f"without that limit, {_format_coco_metrics(unlimited, {})}"
            )
    if model["absent"]:
        notes.append(f"absent from the data, and left out of the mean: {', '.join(model['absent'])}")
    if model["untrained"]:
        notes.append(f"not in the model, and left out of the mean: {', '.join(model['untrained'])}")
    return notes


def _format_coco_metrics(metrics: Mapping[str, Any], intervals: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key.upper()} {format_percent(metrics[key])} {format_interval(intervals.get(f'{key}_interval'))}".rstrip()
        for key in ("ap", "ap50", "ap75")
    )
