"""The report: one HTML page that embeds its images and runs no script."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from hscdet import __version__
from hscdet.datasets.dataset import Sample
from hscdet.evaluation.records import Scores
from hscdet.evaluation.scorecard import Scorecard
from hscdet.report import differences, mistakes, plots
from hscdet.report.table import build_score_table, format_interval, format_percent
from hscdet.runtime.parallel import map_ordered

TARGET_IMAGE_COUNT = 400  # in the whole page
MIN_GALLERY_SIZE, MAX_GALLERY_SIZE = 3, 12
MAX_CLASS_SECTIONS = 100
GALLERY_KEYS = "false_positives", "misses"


def render_report(
    title: str,
    description: str,
    samples: Sequence[Sample],
    scorecards: Sequence[Scorecard],
    scores: Scores,
    **context: Any,
) -> str:
    """Render the score table, and for each class its curves and mistakes.

    Args:
        title: The page's heading.
        description: Plain text about the data. It must hold no absolute path.
        samples: The images that were scored.
        scorecards: One for each model.
        scores: The same results as JSON values.
        context: The optional template sections `advice`, `curves` and `confusion`.
    """
    labels = {label for card in scorecards for label in card.classes}
    lowest_aps = {
        label: min(card.classes[label].estimates.ap.value for card in scorecards if label in card.classes)
        for label in sorted(labels)
    }
    section_labels = sorted(sorted(lowest_aps, key=lowest_aps.__getitem__)[:MAX_CLASS_SECTIONS])
    gallery_count = max(2 * len(section_labels) * len(scorecards), 1)
    gallery_size = min(max(TARGET_IMAGE_COUNT // gallery_count, MIN_GALLERY_SIZE), MAX_GALLERY_SIZE)
    sections = [_build_class_section(samples, scorecards, label, gallery_size) for label in section_labels]
    _render_galleries([model[key] for section in sections for model in section["models"] for key in GALLERY_KEYS])

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"percent": format_percent, "interval": format_interval}
    return environment.get_template("page.html").render(
        {"advice": [], "curves": {}, "confusion": None} | context,
        version=__version__,
        title=title,
        description=description,
        table=build_score_table(scores),
        class_count=len(labels),
        anchors={label: f"class-{number}" for number, label in enumerate(section_labels, 1)},
        sections=sections,
    )


def encode_figure(figure: Figure) -> str:
    """Encode a chart as a data URL."""
    return _encode_data_url(plots.render_figure(figure, "svg"), "svg+xml")


def _build_class_section(
    samples: Sequence[Sample], scorecards: Sequence[Scorecard], label: str, gallery_size: int
) -> dict[str, Any]:
    scores = [(index, card.classes[label]) for index, card in enumerate(scorecards) if label in card.classes]
    models = []
    for index, score in scores:
        false_positives = mistakes.select_false_positives(samples, label, score, gallery_size)
        misses, miss_count = mistakes.select_misses(samples, label, score, gallery_size)
        models.append(
            {
                "name": scorecards[index].name,
                "colour": plots.get_model_colour(index),
                "metrics": score.to_dict(),
                "threshold": score.threshold,
                "false_positives": false_positives,
                "misses": misses,
                "miss_count": miss_count,
            }
        )
    rankings = [score.ranking for _, score in scores]

    def build_comparison(image_index: int) -> dict[str, Any]:
        sample = samples[image_index]
        images = [differences.render_top_detections(sample, label, ranking, image_index) for ranking in rankings]
        return {"name": sample.name, "images": list(map(_encode_image, images))}

    differing_images = differences.select_differing_images(rankings, gallery_size // 3)
    return {
        "label": label,
        "box_count": rankings[0].n_truth,
        "chart": encode_figure(plots.plot_detection_curves(scores)),
        "models": models,
        "comparisons": list(map_ordered(build_comparison, differing_images)),
    }


def _render_galleries(galleries: list[list[Any]]) -> None:
    """Replace each `Mistake` by the template's item, in place. One pass over all galleries decodes each image once."""
    crops = iter(mistakes.render_mistakes([mistake for gallery in galleries for mistake in gallery]))
    for gallery in galleries:
        gallery[:] = [
            {"image": _encode_image(next(crops)), "caption": mistake.caption, "name": mistake.sample.name}
            for mistake in gallery
        ]


def _encode_image(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85, subsampling=0)
    return _encode_data_url(buffer.getvalue(), "jpeg")


def _encode_data_url(content: bytes, subtype: str) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
