"""Features that describe an image as a grid of cells."""

from hscdet.lazy import exports

__getattr__, __dir__ = exports(
    __name__,
    {
        "Colour": "colour",
        "Concatenation": "concatenation",
        "Feature": "base",
        "Grid": "grid",
        "HOG": "hog",
        "HSC": "hsc",
        "Projected": "projection",
    },
)
