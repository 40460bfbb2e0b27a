import numpy as np
import pytest

from hscdet.report import captions


def render_caption(text, shape=(30, 200)):
    canvas = np.zeros((*shape, 3), np.uint8)
    captions.draw_caption(canvas, text, (0, 0), (255, 255, 255), 2)
    return canvas


@pytest.mark.parametrize("characters", ["猫犬", "βγ", "कख", "한글", "😀😺", "\udce8\udce9", "жя"])
def test_captions_in_any_script_are_distinct(characters):
    first, second = map(render_caption, characters)
    assert not np.array_equal(first, second)


def test_character_without_a_font_is_drawn_as_its_escape(monkeypatch):
    monkeypatch.setattr(captions, "_find_font", lambda characters: None)
    np.testing.assert_array_equal(render_caption("猫 0.9"), render_caption(r"\u732b 0.9"))


def test_caption_in_an_installed_font_is_clipped_to_a_small_canvas(monkeypatch):
    monkeypatch.setattr(captions, "_find_font", lambda characters: captions.ImageFont.load_default(30))
    np.testing.assert_array_equal(render_caption("a猫", (8, 9)), render_caption("a猫")[:8, :9])
