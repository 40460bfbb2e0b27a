"""Recognizing stream sources, and naming them without their credentials.

Cameras put credentials in the user information, the query, `key=value` path segments and bare path segments. No list of
secret patterns is complete, so a display name contains only the parts that match an allowlist.
"""

import hashlib
import os
import re

from hscdet.core.paths import PathLike

STANDARD_INPUT = "-"
CAMERA_PREFIX = "camera:"
REDACTED = "***"

# `pathlib` collapses the two slashes after a scheme into one.
URL_PATTERN = re.compile(r"\s*(?P<scheme>[a-z][a-z0-9+]+):(?P<slashes>//?)(?P<remainder>.*)", re.IGNORECASE | re.DOTALL)
HOST_PATTERN = re.compile(r"([\w.-]*|\[[0-9a-fA-F:.]+\])(:\d{1,5})?")
PATH_WORDS = (
    "api|audio|av|axis|back|bin|cam|camera|cgi|ch|channel|channels|clip|door|feed|flv|front|h|high|hls|index|isapi|left|"
    "live|low|m3u8|main|media|mjpeg|mjpg|mp4|onvif|playlist|preview|profile|realmonitor|right|sdp|snapshot|stream|"
    "streaming|sub|unicast|video|videos"
)
PATH_TOKEN_PATTERN = re.compile(rf"{PATH_WORDS}|hd|sd|[abcsv]|\d{{1,3}}")
MEDIA_SUFFIX_PATTERN = re.compile(r"\.(avi|flv|jpe?g|m3u8|mkv|mov|mp4|png|ts|webm)$", re.IGNORECASE)
CHANNEL_PARAMETER_PATTERN = re.compile(
    r"(?<=[?&;/_])(?:cam|camera|ch|chn|channel|profile|stream|subtype)=\d{1,3}(?=$|[&;/_.])", re.IGNORECASE
)
SECRET_PARAMETER_PATTERN = re.compile(
    r"[a-z]*(?:auth|key|login|pass|pw|secret|sig|token|user|usr)[a-z]*=[^&;]*", re.IGNORECASE
)
# A URL whose scheme is missing or mistyped: user information, `://`, or a host name followed by a credential.
MALFORMED_URL_PATTERN = re.compile(
    rf"[^/\\:]{{2}}:.*@|://|^[\w-]+(\.[\w-]+)*(\.[\w-]+|:\d+)[/?].*{SECRET_PARAMETER_PATTERN.pattern}", re.IGNORECASE
)


def parse_url(source: PathLike) -> str | None:
    """Return `source` as a URL with a lower-case scheme, or None if it is not a URL."""
    match = URL_PATTERN.fullmatch(os.fspath(source))
    if match is None or (match["slashes"] == "/" and os.path.lexists(source)):
        return None
    return f"{match['scheme'].lower()}://{match['remainder']}"


def is_stream(source: PathLike) -> bool:
    """Return whether `source` is a URL, `camera:DEVICE`, or `-` for standard input."""
    is_device = isinstance(source, str) and (source == STANDARD_INPUT or source.startswith(CAMERA_PREFIX))
    return is_device or parse_url(source) is not None


def get_display_name(source: PathLike) -> str:
    """Return the name of `source` for results, messages and file names.

    A path is unchanged. A URL keeps its scheme, host, port, conventional path segments and channel numbers. If
    anything other than a recognized credential was removed, four hexadecimal digits keep it distinct from similar URLs.

    Example:
        >>> get_display_name("rtsp://admin:secret@10.0.0.5/cam/realmonitor?channel=2&password=secret")
        'rtsp://10.0.0.5/cam/realmonitor?channel=2'
    """
    name = os.fspath(source)
    if name.startswith(CAMERA_PREFIX):
        return name
    if url := parse_url(source):
        scheme, _, remainder = url.partition("://")
        return f"{scheme}://{_redact_url(remainder)}"
    is_malformed_url = MALFORMED_URL_PATTERN.search(name) and not os.path.lexists(name)
    return _redact_url(name) if is_malformed_url else name


def _redact_url(url: str) -> str:
    """Redact `url`, which has no scheme."""
    authority = re.split(r"[/?#]", url, maxsplit=1)[0]
    host, resource = authority.rpartition("@")[2], url.removeprefix(authority)
    # A password with an unescaped delimiter ends the authority early, and would be mistaken for the host.
    has_late_at_sign = "@" in resource.partition("=")[0] or ("@" in resource and "." not in host)
    if has_late_at_sign or not HOST_PATTERN.fullmatch(host):
        return f"{REDACTED}#{_compute_tag(url.rpartition('@')[2])}"

    path = re.split(r"[?#]", resource, maxsplit=1)[0]
    segments = []
    for segment in path.split("/"):
        stem = MEDIA_SUFFIX_PATTERN.sub("", segment)
        if not _is_public_segment(stem):  # after a user name or a key, even `camera123` may be a password
            segments.append(REDACTED + segment.removeprefix(stem))
            break
        segments.append(segment)
    channels = CHANNEL_PARAMETER_PATTERN.findall(resource)
    public_resource = "/".join(segments) + (f"?{'&'.join(channels)}" if channels else "")

    identity = SECRET_PARAMETER_PATTERN.sub("", resource)
    is_complete = re.findall(r"\w+", identity) == re.findall(r"\w+", public_resource)
    return host + public_resource + ("" if is_complete else f"#{_compute_tag(resource)}")


def _is_public_segment(segment: str) -> bool:
    tokens = re.findall(r"m3u8|mp4|[a-z]+|\d+|[^._-]", segment.lower())
    # A random key also splits into short tokens, but into many of them.
    short_token_count = sum(len(token) <= 2 for token in tokens)
    return short_token_count <= 3 and all(PATH_TOKEN_PATTERN.fullmatch(token) for token in tokens)


def _compute_tag(resource: str) -> str:
    """Hash `resource` without its recognized credentials, to 16 bits: too few to recover an unrecognized one."""
    identity = SECRET_PARAMETER_PATTERN.sub("", resource)
    return hashlib.blake2s(os.fsencode(identity), digest_size=2).hexdigest()
