"""Reading frames from video files, streams, multi-frame images and directories of images."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from hscdet.core.errors import ErrorHandler, InputError, raise_error
from hscdet.core.images import reduce_image
from hscdet.core.paths import PathLike
from hscdet.media.decoding import DEFAULT_FRAME_RATE, decode_frames, open_video
from hscdet.media.frames import Frame, FrameConverter
from hscdet.media.images import IMAGE_SUFFIXES, count_image_frames, is_image_file, read_image, read_image_frames
from hscdet.media.urls import is_stream
from hscdet.runtime.parallel import BATCH_SIZE, map_batches, map_ordered
from hscdet.storage.files import list_files

VIDEO_SUFFIXES = set(
    """.264 .265 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m1v .m2t .m2ts .m2v .m4v .mj2
    .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt .rm .rmvb .ts .vob .webm .wmv .wtv .y4m
    """.split()  # noqa: SIM905
)
MAX_BATCH_PIXELS = 4_000_000  # of decoded frames that wait to be reduced


def is_video_file(path: Path) -> bool:
    """Return whether the content of `path` is in a supported video format."""
    try:
        with open_video(path):
            return True
    except InputError:
        return False


def is_image_source(source: PathLike) -> bool:
    """Return whether `source` is an image file, by its suffix or, if that is unknown, by its content."""
    path = Path(source)
    if is_stream(source) or path.suffix.lower() in VIDEO_SUFFIXES:
        return False
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return not path.is_dir()
    return path.is_file() and is_image_file(path)


def count_frames(source: PathLike) -> int | None:
    """Return the frame count in the header of a file, or None. It may be wrong, so use it only to show progress."""
    path = Path(source)
    if is_stream(source) or (path.exists() and not path.is_file()):  # a pipe can be read only once
        return None
    if is_image_source(source):
        return count_image_frames(path)
    with open_video(source) as stream:
        return stream.frames or None


def read_frames(
    source: PathLike, every: int = 1, on_problem: ErrorHandler = raise_error, *, max_side: int | None = None
) -> Generator[Frame]:
    """Yield frames as a player shows them.

    Args:
        source: A video file, a stream, a multi-frame image, or a directory of images in natural order.
        every: Only frames whose number is a multiple of it are yielded.
        on_problem: Receives the error of an unreadable frame. If it returns, later frames keep their numbers.
        max_side: Frames are scaled down so that neither side exceeds it.

    Raises:
        InputError: The source cannot be opened, or has no readable frame.
    """
    if is_stream(source):
        return _read_stream_frames(source, every, on_problem, max_side)
    if Path(source).is_dir():
        return _read_directory_frames(Path(source), every, on_problem, max_side)
    if is_image_source(source):
        return _read_multi_frame_image(Path(source), every, max_side)
    return _read_file_frames(source, every, on_problem, max_side)


def _read_stream_frames(
    source: PathLike, every: int, on_problem: ErrorHandler, max_side: int | None
) -> Generator[Frame]:
    from hscdet.media.streams import read_stream

    converter = FrameConverter(max_side)
    with closing(read_stream(source, every, on_problem)) as frames:
        for decoded, is_live in frames:
            yield converter.convert_frame(decoded, is_live)


def _read_file_frames(path: PathLike, every: int, on_problem: ErrorHandler, max_side: int | None) -> Generator[Frame]:
    with open_video(path) as stream:
        converter = FrameConverter(max_side)
        frames = (decoded for decoded in decode_frames(stream, str(path), on_problem) if decoded.number % every == 0)
        if max_side is None:
            yield from map(converter.convert_frame, frames)
            return
        # Reduced frames are cheap to process, so decoding is the bottleneck: this thread leaves scaling to the pool.
        frame_pixels = max(stream.codec_context.height * stream.codec_context.width, 1)
        batch_size = min(MAX_BATCH_PIXELS // frame_pixels + 1, BATCH_SIZE)
        yield from map_batches(lambda batch: map(converter.convert_frame, batch), frames, batch_size)


def _read_multi_frame_image(path: Path, every: int, max_side: int | None) -> Generator[Frame]:
    time = 0.0
    for number, (pixels, duration) in enumerate(read_image_frames(path)):
        if number % every == 0:
            yield Frame(number, round(time, 6), reduce_image(pixels, max_side), pixels.shape[:2])
        time += duration or 1 / DEFAULT_FRAME_RATE


def _read_directory_frames(
    directory: Path, every: int, on_problem: ErrorHandler, max_side: int | None
) -> Generator[Frame]:
    paths = list_files(directory, IMAGE_SUFFIXES)
    if not paths:
        raise InputError(f"{directory}: contains no frames")

    def read_frame(number: int) -> Frame | InputError:
        try:
            pixels = read_image(paths[number])
        except InputError as error:
            return error
        return Frame(number, number / DEFAULT_FRAME_RATE, reduce_image(pixels, max_side), pixels.shape[:2])

    frame_count = 0
    for result in map_ordered(read_frame, range(0, len(paths), every)):
        if isinstance(result, InputError):
            on_problem(result)
        else:
            frame_count += 1
            yield result
    if frame_count == 0:
        raise InputError(f"{directory}: has no frame that can be read")
