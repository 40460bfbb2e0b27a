"""The log of what was changed or skipped while a data set was read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

MAX_LISTED_NAMES = 10


@dataclass
class RepairLog:
    """Counts each kind of repair, and keeps the files or images that it applied to."""

    counts: Counter[str] = field(default_factory=Counter)
    sources: dict[str, list[Path | str]] = field(default_factory=dict)

    def add(self, description: str, source: Path | str, count: int = 1) -> None:
        if count:
            self.counts[description] += count
            self.sources.setdefault(description, []).append(source)

    def extend(self, other: RepairLog) -> None:
        self.counts.update(other.counts)
        for description, sources in other.sources.items():
            self.sources.setdefault(description, []).extend(sources)


def format_names(names: Iterable[object]) -> str:
    """Join the first `MAX_LISTED_NAMES` distinct names, and count the remainder."""
    distinct_names = list(dict.fromkeys(map(str, names)))
    omitted_count = len(distinct_names) - MAX_LISTED_NAMES
    return ", ".join(distinct_names[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
