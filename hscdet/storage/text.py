"""Decoding of text files. Every text format in the package is read through `read_text`."""

import codecs
import io
import json
import re
from pathlib import Path

from hscdet.core.errors import InputError, wrap_read_errors

# A declaration of UTF-16 that is legible as ASCII is wrong, so only legacy code pages are matched.
XML_LEGACY_ENCODING = re.compile(rb"""(?i)\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""")


def read_text(path: Path, file_type: str = "text file", *, declared_encoding: str | None = None) -> str:
    """Read a text file, with universal newlines and without a byte-order mark.

    The encoding is that of the byte-order mark, or else the declared one, or else UTF-8. Valid UTF-8 outranks a
    declared Latin-1, which tools such as imglab declare whatever they write. A code page is never inferred.

    Args:
        path: The file.
        file_type: Names the file's type in error messages.
        declared_encoding: The encoding that the file's format prescribes. An XML declaration supplies it too.

    Raises:
        InputError: The file is unreadable, or invalid in its encoding.
    """
    with wrap_read_errors(path, file_type):
        content = path.read_bytes()
        encoding: str = json.detect_encoding(content)
        if match := XML_LEGACY_ENCODING.match(content):
            declared_encoding = match[1].decode()
        try:
            if declared_encoding and encoding == "utf-8":
                is_utf8 = content.decode(errors="ignore").encode() == content
                if not (is_utf8 and codecs.lookup(declared_encoding).name == "iso8859-1"):
                    encoding = declared_encoding
            return io.TextIOWrapper(io.BytesIO(content), encoding).read()
        except UnicodeDecodeError:
            raise InputError(f"{path}: is not {encoding.upper()} text; save it again as UTF-8") from None
        except LookupError:
            raise InputError(f"{path}: declares the unknown encoding {declared_encoding!r}; save it as UTF-8") from None
