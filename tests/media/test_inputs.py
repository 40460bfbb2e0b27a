import numpy as np

from hscdet.media.images import write_image
from hscdet.media.inputs import find_clips, find_images, find_sources
from hscdet.storage.outputs import plan_output_directory
from tests import synthetic

IMAGE = np.zeros((16, 16, 3), np.uint8)


def write_files(directory, *names):
    return [synthetic.write_file(directory / name, "content") for name in names]


def test_directory_is_expanded_in_natural_order_without_earlier_results(tmp_path):
    write_files(tmp_path, "10.jpg", "2.HEIC", "day/3.m2ts", "out/user.png", "._2.jpg", "notes.txt")
    with plan_output_directory(tmp_path / "out", inputs=[], overwrite=True) as plan:
        write_image(plan.add_file("2.png"), IMAGE)
    sources = find_sources(tmp_path, output_directory=tmp_path / "out")
    assert [source.relative_path.as_posix() for source in sources] == ["2.HEIC", "10.jpg", "day/3.m2ts", "out/user.png"]


def test_unread_media_files_are_named_and_other_files_are_not(tmp_path, caplog):
    image_path, *_ = write_files(tmp_path, "a.jpg", "b.CR2", "c.mp4", "README", "Thumbs.db", "a.xml")
    synthetic.write_file(tmp_path / "d.png", IMAGE).rename(tmp_path / "download")
    synthetic.write_video(tmp_path / "e.avi", [IMAGE]).rename(tmp_path / "e.cam")
    assert find_images(tmp_path) == [image_path]
    assert [message.rpartition(": ")[2] for message in caplog.messages] == ["b.CR2, c.mp4, download, e.cam"]


def test_clips_are_videos_and_directories_of_frames(tmp_path):
    write_files(tmp_path, "a/1.tif", "a_gt/1.bmp", "b/clip.mp4", "b/poster.jpg")
    assert find_clips(tmp_path) == [tmp_path / "a", tmp_path / "b" / "clip.mp4"]


def test_missing_empty_and_stream_inputs_are_reported(tmp_path):
    problems = []
    assert find_images([tmp_path / "a.jpg", tmp_path, "rtsp://admin:SECRET@host/live"], problems.append) == []
    assert [str(problem) for problem in problems] == [
        f"{tmp_path / 'a.jpg'}: no such file or directory",
        f"{tmp_path}: contains no images",
        "rtsp://host/live: is a stream; this command reads only files",
    ]


def test_streams_that_differ_only_in_credentials_have_distinct_names():
    sources = find_sources(["http://host/live?token=SECRET1", "http://host/live?token=SECRET2"])
    assert [source.name for source in sources] == ["http://host/live", "http://host/live (2)"]
    assert "SECRET" not in repr(sources)
