from .base import Feature as Feature
from .base import Mirror as Mirror
from .colour import Colour as Colour
from .concatenation import Concatenation as Concatenation
from .grid import Grid as Grid
from .hog import HOG as HOG
from .hsc import HSC as HSC
from .projection import Projected as Projected
