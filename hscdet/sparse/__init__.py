"""Sparse coders and dictionary learning. Signals and atoms are rows."""

from hscdet.lazy import exports

__getattr__, __dir__ = exports(
    __name__,
    {
        "KMeansCodebook": "estimators",
        "KSVD": "estimators",
        "NMFCodebook": "estimators",
        "OnlineDictionary": "estimators",
        "RandomCodebook": "estimators",
        "lasso": "feature_sign",
        "llc": "locality",
        "omp": "pursuit",
        "pool": "pooling",
        "vq": "locality",
    },
)
