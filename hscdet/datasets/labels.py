"""Class names."""

import unicodedata


def normalize_label(label: object) -> str:
    """Normalize a class name's whitespace and Unicode form, and map the INRIA and PASCAL person labels to `person`."""
    name = unicodedata.normalize("NFC", " ".join(str("" if label is None else label).split()))
    return "person" if name.startswith("PASperson") or name == "inriaperson" else name
