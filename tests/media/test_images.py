import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

import hscdet
from hscdet import InputError
from hscdet.media.images import count_image_frames, load_pixels, read_header, read_image
from hscdet.media.videos import read_frames
from tests import synthetic

RGB = synthetic.make_scene(0)[0]
GREY = cv2.normalize(RGB[..., 1], None, 0, 255, cv2.NORM_MINMAX)
GREY_AS_RGB = np.dstack([GREY] * 3)


def build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGB"), ("a.PNG", "RGBA"), ("a.tif", "CMYK"), ("a.bmp", "RGB"), ("a.webp", "RGB"), ("é ü.tiff", "RGB")],
)
def test_lossless_colour_file_decodes_exactly(tmp_path, name, mode):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / name), RGB)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_decodes_within_its_loss(tmp_path, mode):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.JPG", quality=100, subsampling=0)
    np.testing.assert_allclose(read_image(tmp_path / "a.JPG"), RGB.astype(int), atol=4)


def test_heic_decodes_upright_without_registering_a_plugin(tmp_path):
    was_registered = "HEIF" in Image.OPEN  # imageio, which other tests import, registers it
    heif_file = pillow_heif.from_pillow(Image.fromarray(RGB))
    heif_file.save(tmp_path / "a.HEIC", quality=-1, chroma=444, exif=build_exif(6).tobytes())
    np.testing.assert_allclose(read_image(tmp_path / "a.HEIC"), np.rot90(RGB, -1).astype(int), atol=3)
    assert read_header(tmp_path / "a.HEIC").shape == (160, 120)
    assert ("HEIF" in Image.OPEN) == was_registered


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "P"])
def test_grey_and_palette_files_decode_exactly(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), GREY_AS_RGB)


@pytest.mark.parametrize("factor", [1, 4, 16, 256, 257])
@pytest.mark.parametrize(
    ("name", "pixels"), [("a.png", GREY), ("a.tif", GREY), ("a.png", RGB), ("a.tif", RGB), ("a.ppm", RGB)]
)
def test_16_bit_file_keeps_the_top_8_of_the_bits_that_it_uses(tmp_path, name, pixels, factor):
    cv2.imwrite(str(tmp_path / name), np.atleast_3d(pixels)[..., ::-1].astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_image(tmp_path / name), load_pixels(pixels))


def test_dark_8_bit_image_widened_to_16_bits_is_not_stretched():
    np.testing.assert_array_equal(load_pixels((RGB // 8).astype(np.uint16) * 257), RGB // 8)


@pytest.mark.parametrize(
    "samples", [GREY.astype(np.uint16) + 7424, GREY.astype(np.int32) - 1000, GREY.astype(np.float32) / 20 + 20]
)
def test_narrow_band_is_stretched(tmp_path, samples):
    Image.fromarray(samples).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), GREY_AS_RGB.astype(int), atol=1)


def test_defective_pixels_and_a_blank_border_do_not_flatten_a_narrow_band():
    samples = GREY.astype(np.uint16) + 7424
    samples[:10], samples[50, 50], samples[60, 60] = 0, 60_000, 1
    pixels = load_pixels(samples)[70:, :, 0]
    assert pixels.std() > 0.6 * GREY[70:].std()
    assert compute_correlation(pixels, GREY[70:]) > 0.99


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 0)])
def test_transparent_pixels_become_a_contrasting_background(tmp_path, foreground, background):
    rgba = np.full((1, 3, 4), foreground, np.uint8)
    rgba[0, :, 3] = 255, 51, 0
    expected = [foreground, round(0.2 * foreground + 0.8 * background), background]
    for image in (rgba, rgba / 255, rgba.astype(np.uint16) * 257, synthetic.write_file(tmp_path / "a.png", rgba)):
        assert load_pixels(image)[0, :, 1].tolist() == expected


@pytest.mark.parametrize(("mode", "key"), [("L", 7), ("P", 7), ("RGB", (7, 7, 7))])
def test_transparent_colour_key_is_honoured(tmp_path, mode, key):
    Image.fromarray(np.array([[7, 100]], np.uint8)).convert(mode).save(tmp_path / "a.png", transparency=key)
    assert read_image(tmp_path / "a.png")[0, :, 0].tolist() == [255, 100]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_file_and_pil_image_are_upright(tmp_path, orientation, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(RGB).save(path, exif=build_exif(orientation))
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
        np.testing.assert_array_equal(load_pixels(image), expected)
    np.testing.assert_array_equal(read_image(path), expected)
    assert read_header(path) == (expected.shape[:2], orientation)


@pytest.mark.parametrize("orientation", [3, 6])
def test_16_bit_colour_tiff_is_upright(tmp_path, orientation):
    import tifffile

    tifffile.imwrite(tmp_path / "a.tif", RGB.astype(np.uint16) * 4, extratags=[(274, 3, 1, orientation)])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), np.rot90(RGB, {3: 2, 6: -1}[orientation]))


@pytest.mark.parametrize("orientation", range(5, 9))
def test_boxes_stated_for_the_stored_size_follow_the_exif_rotation(tmp_path, orientation):
    stored = np.zeros((48, 80), np.uint8)
    stored[8:24, 16:56] = 255
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=build_exif(orientation))
    rows, columns = np.nonzero(read_image(tmp_path / "a.jpg")[..., 0] > 128)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    for box, shape in [(expected, (80, 48)), ([16, 8, 56, 24], stored.shape)]:
        synthetic.write_file(tmp_path / "a.xml", synthetic.format_voc_xml([box], ["a"], shape))
        assert hscdet.read_dataset(tmp_path).samples[0].truth.boxes.tolist() == [expected]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("exif", "expected_shape"),
    [
        (b"II*\0" + struct.pack("<IH" + "HHII" * 2 + "I", 8, 2, 274, 3, 1, 6, 531, 7, 4, 1, 0), (160, 120)),
        (b"II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, 99, 0), (120, 160)),
        (b"not TIFF data", (120, 160)),
    ],
)
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_malformed_exif_is_tolerated(tmp_path, name, exif, expected_shape):
    Image.fromarray(RGB).save(tmp_path / name, exif=b"Exif\0\0" + exif)
    assert read_image(tmp_path / name).shape[:2] == read_header(tmp_path / name).shape == expected_shape


@pytest.mark.parametrize("chunk_type", ["iCCP", "iTXt", "zTXt"])
def test_png_with_large_metadata_decodes_upright(tmp_path, chunk_type):
    text, metadata = "x" * 2_000_000, PngImagePlugin.PngInfo()
    if chunk_type != "iCCP":
        (metadata.add_itxt if chunk_type == "iTXt" else metadata.add_text)("Comment", text, zip=True)
    profile = text.encode() if chunk_type == "iCCP" else None
    Image.fromarray(RGB).save(tmp_path / "a.png", pnginfo=metadata, icc_profile=profile, exif=build_exif(3))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), RGB[::-1, ::-1])


@pytest.mark.parametrize("progressive", [False, True])
def test_truncated_jpeg_is_read_only_if_it_lacks_just_its_last_bytes(tmp_path, progressive):
    jpeg, path = io.BytesIO(), tmp_path / "a.jpg"
    Image.fromarray(RGB).save(jpeg, "JPEG", progressive=progressive)
    path.write_bytes(jpeg.getvalue()[:-10])
    np.testing.assert_array_equal(read_image(path)[:96], np.asarray(Image.open(jpeg))[:96])
    path.write_bytes(jpeg.getvalue()[: jpeg.tell() // 2])
    with pytest.raises(InputError, match=r"a\.jpg.*truncated"):
        read_image(path)


@pytest.mark.parametrize(
    ("name", "expected_times"),
    [("a.gif", [0, 0.1, 0.4]), ("a.png", [0, 0.1, 0.4]), ("a.webp", [0, 0.1, 0.4]), ("a.tif", [0, 0.04, 0.08])],
)
def test_every_frame_of_a_multi_frame_image_is_read(tmp_path, caplog, name, expected_times):
    first, *others = (Image.new("RGB", (8, 8), (level,) * 3) for level in (10, 100, 200))
    first.save(tmp_path / name, save_all=True, append_images=others, duration=[100, 300, 100], lossless=True)
    frames = list(read_frames(tmp_path / name))
    assert [frame.pixels.mean() for frame in frames] == [10, 100, 200]
    assert [frame.time for frame in frames] == expected_times
    assert count_image_frames(tmp_path / name) == 3
    assert read_image(tmp_path / name).mean() == 10
    assert "first of its 3 frames" in caplog.text


def test_tiff_overview_is_not_a_page(tmp_path):
    overview = Image.new("RGB", (4, 4))
    overview.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 1}}
    Image.fromarray(RGB).save(tmp_path / "a.tif", save_all=True, append_images=[overview])
    assert count_image_frames(tmp_path / "a.tif") == 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_pillow_pixel_limit_is_neither_applied_nor_changed(tmp_path, monkeypatch, name):
    Image.fromarray(RGB).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert read_image(tmp_path / name).shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 1000


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_oversized_file_is_refused_from_its_header(tmp_path, side):
    content = bytearray(synthetic.write_file(tmp_path / "huge.png", GREY).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match=r"huge\.png.* limit of 250 megapixels"):
        read_image(tmp_path / "huge.png")


def test_url_is_refused_without_its_credentials():
    with pytest.raises(InputError, match=r"^http://host/a\.jpg: is a URL") as raised:
        read_image("http://admin:SECRET@host/a.jpg")
    assert raised.value.__context__ is None
