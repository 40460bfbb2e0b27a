"""The public functions behind the commands."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["anomaly", "classify"])
