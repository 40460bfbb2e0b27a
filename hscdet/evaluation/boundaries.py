"""Matching of predicted segment boundaries to a video's true transitions."""

from collections.abc import Sequence


def match_boundaries(boundaries: Sequence[int], transitions: Sequence[Sequence[int]], tolerance: int = 2) -> int:
    """Count the `transitions`, each a first and a last frame, with a distinct boundary within `tolerance` frames."""
    match_count, unmatched = 0, sorted(boundaries)
    for first, last in sorted(transitions, key=lambda transition: transition[1]):
        if candidates := [boundary for boundary in unmatched if first - tolerance <= boundary <= last + tolerance]:
            unmatched.remove(candidates[0])
            match_count += 1
    return match_count
