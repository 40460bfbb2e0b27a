from pathlib import Path

import pytest

from hscdet.media.urls import get_display_name, is_stream


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://admin:SECRET@host/live",
        "RTSP://admin:SECRET@host/live",
        "rtsp://admin:p@SECRET@host/live",
        "rtsp://admin:SECRET/x@host/live",
        "rtsp://admin:SECRET?a=b@host/live",
        "rtsp://admin:p@SECRET#x@host/live",
        "rtsp://admin:SECRET",
        "rtsp://host/user=admin_password=SECRET_channel=1.sdp",
        "rtsp://host/user=admin&password=a/SECRET.mp4",
        "rtsp://host/live;pwd=SECRET",
        "rtsp://host/admin/SECRET/live",
        "rtmp://host/live/SECRET",
        "http://host/hls/SECRET.m3u8",
        "http://host/video?user=me@home.example&pwd=SECRET",
        "http://host/video?SECRET",
        "http://host/video#SECRET",
        "srt://host:9000?passphrase=SECRET",
        "http://host/SECRET.mp4",
        "rtsp://SECRET:12/a=b@host/live",
        "rtsp//admin:SECRET@host/live",
        "async:http://host/live?token=SECRET",
        "10.0.0.5/video?password=SECRET",
        "camera1:554/user=admin_password=SECRET",
        "admin:SECRET@10.0.0.5/live",
        Path("rtsp://admin:SECRET@host/live"),
    ],
)
def test_display_name_omits_credentials(source):
    assert "SECRET" not in get_display_name(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rtsp://admin:p@ss@camera.example/live?key=1", "rtsp://camera.example/live"),
        ("rtsp://a:b@10.0.0.5:554/Streaming/Channels/101", "rtsp://10.0.0.5:554/Streaming/Channels/101"),
        ("rtsp://host/cam/realmonitor?channel=2&subtype=0&pwd=x", "rtsp://host/cam/realmonitor?channel=2&subtype=0"),
        ("http://[::1]:80/video1.mp4", "http://[::1]:80/video1.mp4"),
        ("runs/user=1/a.png", "runs/user=1/a.png"),
        ("camera:/dev/video0", "camera:/dev/video0"),
        ("images/a@2x.png", "images/a@2x.png"),
    ],
)
def test_display_name_keeps_public_parts(source, expected):
    assert get_display_name(source) == expected


@pytest.mark.parametrize(
    "template", ["/live?channel={}", "/live?src=door{}", "/garage{}", "/user=admin_password=x_channel={}.sdp"]
)
def test_two_channels_have_distinct_names(template):
    assert get_display_name("rtsp://host" + template.format(1)) != get_display_name("rtsp://host" + template.format(2))


@pytest.mark.parametrize(("path", "password"), [("/admin/{}/live", "camera123"), ("/live/{}", "xk123qz")])
def test_password_that_resembles_a_conventional_segment_is_omitted(path, password):
    assert password not in get_display_name("rtsp://host" + path.format(password))


def test_existing_path_that_resembles_a_url_is_not_a_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("day:/1").mkdir(parents=True)
    assert [is_stream(source) for source in ("day:/1", "C:/a.mp4", "-", "udp://host:1")] == [False, False, True, True]
