from fractions import Fraction

import av
import numpy as np
import pytest

from hscdet import InputError
from hscdet.media.frame_reader import FrameReader
from hscdet.media.frames import Frame
from hscdet.media.video_writer import open_video_writer
from hscdet.media.videos import read_frames
from tests import synthetic

GREEN = (40, 200, 60)


def make_ramp(frame_count, shape=(48, 64)):
    """Flat frames whose level encodes their index."""
    return [np.full((*shape, 3), 10 + 2 * index, np.uint8) for index in range(frame_count)]


def get_ramp_index(frame):
    return round((frame.pixels.mean() - 10) / 2)


def read_video(source, every=1):
    problems = []
    return list(read_frames(source, every, problems.append)), [str(problem) for problem in problems]


def encode_video(path, frames, codec="libx264", options=None, configure_stream=None):
    """Encode `av.VideoFrame`s in their own pixel format, at 25 frames per second."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = frames[0].width, frames[0].height, frames[0].format.name
        if configure_stream:
            configure_stream(stream)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return path


def convert_to_yuv(pixels, **options):
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels)).reformat(format="yuv420p", **options)


@pytest.mark.parametrize("name", ["a.mp4", "no count: 100%d.mkv"])
def test_variable_frame_rate_gives_every_frame_once_with_its_time(tmp_path, name):
    times = [0, 0.04, 0.05, 0.5, 0.52, 2.0, 2.1]
    frames, problems = read_video(synthetic.write_video(tmp_path / name, make_ramp(7), times))
    assert [(frame.number, get_ramp_index(frame)) for frame in frames] == [(index, index) for index in range(7)]
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)
    assert problems == []


@pytest.mark.parametrize("suffix", [".asf", ".avi", ".h264", ".m2ts", ".mp4"])
def test_b_frames_have_display_order_times(tmp_path, suffix):
    yuv_frames = [convert_to_yuv(pixels) for pixels in make_ramp(20)]
    frames, _ = read_video(encode_video(tmp_path / f"a{suffix}", yuv_frames, options={"bf": "3", "b_strategy": "0"}))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(20) / 25, atol=1e-3)


def test_times_continue_after_a_timestamp_reset(tmp_path):
    part = synthetic.write_video(tmp_path / "part.ts", make_ramp(3), [0, 1, 3]).read_bytes()
    (tmp_path / "joined.ts").write_bytes(part * 2)
    intervals = np.diff([frame.time for frame in read_video(tmp_path / "joined.ts")[0]])
    np.testing.assert_allclose(intervals[[0, 1, 3, 4]], [1, 2, 1, 2], atol=1e-3)


def test_wrong_frame_count_is_ignored(tmp_path):
    path = synthetic.write_video(tmp_path / "a.avi", make_ramp(20), codec="mjpeg")
    content = bytearray(path.read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        content[content.index(chunk) + offset] = 5
    path.write_bytes(content)
    frames, problems = read_video(path, every=3)
    assert ([frame.number for frame in frames], problems) == (list(range(0, 20, 3)), [])


@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize("is_flipped", [False, True])
def test_display_matrix_is_applied(tmp_path, astronaut_image, quarter_turns, is_flipped):
    stored = astronaut_image[:96, :160]
    path = encode_video(
        tmp_path / "a.mp4",
        [convert_to_yuv(stored)],
        configure_stream=lambda stream: stream.set_display_rotation(90 * quarter_turns, hflip=is_flipped),
    )
    (frame,), _ = read_video(path)
    expected = np.rot90(stored, quarter_turns)[:, :: -1 if is_flipped else 1]
    assert frame.shape == expected.shape[:2]
    assert np.abs(frame.pixels - expected.astype(int)).mean() < 6


@pytest.mark.parametrize(("rotation", "expected_shape"), [(0, (48, 128)), (90, (128, 48))])
def test_non_square_pixels_are_scaled_to_the_display_width(tmp_path, rotation, expected_shape):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(rotation)

    path = encode_video(tmp_path / "a.mp4", [convert_to_yuv(make_ramp(1)[0])], configure_stream=configure_stream)
    assert next(read_frames(path)).pixels.shape[:2] == expected_shape
    reduced = next(read_frames(path, max_side=64))
    assert (reduced.shape, sorted(reduced.pixels.shape[:2])) == (expected_shape, [24, 64])


@pytest.mark.parametrize(("shape", "matrix"), [((48, 64), "ITU601"), ((720, 1280), "ITU709")])
def test_untagged_video_uses_the_matrix_that_players_assume(tmp_path, shape, matrix):
    frame = convert_to_yuv(np.full((*shape, 3), GREEN, np.uint8), dst_colorspace=matrix)
    path = encode_video(tmp_path / "a.y4m", [frame], "wrapped_avframe")
    np.testing.assert_allclose(next(read_frames(path)).pixels[10, 10], GREEN, atol=3)


def test_16_bit_thermal_video_is_stretched(tmp_path):
    levels = np.tile(np.arange(256, dtype=np.uint16), (16, 1))
    path = encode_video(tmp_path / "a.mkv", [av.VideoFrame.from_ndarray(levels + 7424, "gray16le")], "ffv1")
    np.testing.assert_array_equal(next(read_frames(path)).pixels[..., 0], levels)


def test_written_video_has_even_sides_true_times_and_tagged_colours(tmp_path):
    times, pixels = [0, 0.1, 0.15, 1.0], np.full((47, 63, 3), GREEN, np.uint8)
    with open_video_writer(tmp_path / "out.mp4") as append_frame:
        for number, time in enumerate(times):
            append_frame(Frame(number, time, pixels, pixels.shape[:2]))
    with av.open(tmp_path / "out.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 48, 64)
        assert (codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range) == (1, 1, 1, 1)
    frames, _ = read_video(tmp_path / "out.mp4")
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-3)
    np.testing.assert_allclose(frames[0].pixels[20, 20], GREEN, atol=4)


def test_frame_of_another_size_is_letterboxed(tmp_path):
    with open_video_writer(tmp_path / "out.mp4") as append_frame:
        for number, shape in enumerate([(32, 64), (64, 64)]):
            append_frame(Frame(number, number, np.full((*shape, 3), 255, np.uint8), shape))
    row = read_video(tmp_path / "out.mp4")[0][1].pixels[16, :, 0]
    assert np.flatnonzero(row > 128).tolist() == list(range(16, 48))


def test_directory_of_frames_is_in_natural_order_and_continues_after_a_damaged_one(tmp_path):
    for index, pixels in enumerate(make_ramp(11)):
        synthetic.write_file(tmp_path / f"{index + 1}.png", pixels)
    (tmp_path / "3.png").write_bytes(b"damaged")
    frames, (problem,) = read_video(tmp_path)
    expected = [(index, index) for index in range(11) if index != 2]
    assert [(frame.number, get_ramp_index(frame)) for frame in frames] == expected
    assert problem.startswith(f"{tmp_path / '3.png'}: not a readable image")


def test_frames_after_an_undecodable_one_keep_their_numbers(tmp_path):
    path = synthetic.write_video(tmp_path / "a.avi", make_ramp(100)[::10], codec="mjpeg")
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][4]
    content = bytearray(path.read_bytes())
    content[start : start + size] = bytes(size)
    path.write_bytes(content)
    frames, problems = read_video(path)
    expected = [(index, index) for index in range(10) if index != 4]
    assert [(frame.number, round(get_ramp_index(frame) / 10)) for frame in frames] == expected
    assert problems == [f"{path}: frame 4 cannot be decoded"]


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})]
)
def test_truncated_file_is_reported_and_its_start_is_read(tmp_path, rng, name, options):
    path = synthetic.write_video(tmp_path / name, rng.integers(0, 255, (40, 48, 64, 3), dtype=np.uint8), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, problems = read_video(path)
    assert 10 < len(frames) < 30
    assert "cut short" in problems[-1]


@pytest.mark.parametrize("name", ["a.mp4", "a.txt"])
def test_text_file_is_not_a_video(tmp_path, name):
    with pytest.raises(InputError, match=rf"{name}: (not a readable|contains no) video"):
        read_video(synthetic.write_file(tmp_path / name, "text\n" * 1000))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.h264", "libx264")])
def test_frame_reader_reads_in_any_order(tmp_path, rng, name, codec):
    reader = FrameReader(synthetic.write_video(tmp_path / name, make_ramp(100), codec=codec))
    reader.MAX_CACHE_BYTES = 30_000
    expected = [frame.pixels for frame in read_frames(reader.path)]
    for number in rng.permutation(100)[:30]:
        np.testing.assert_array_equal(reader.read(number), expected[number])


def test_non_utf8_metadata_is_tolerated(tmp_path):
    path = synthetic.write_video(tmp_path / "a.avi", make_ramp(3), codec="mpeg4")
    assert b"Lavf" in path.read_bytes()  # the muxer's name, in the file's metadata
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(list(read_frames(path))) == 3
