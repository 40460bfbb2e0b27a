import json

import numpy as np
import pytest
from PIL import Image

import hscdet
from hscdet.features.dictionary import load_dictionary

QUICK_OPTIONS = "--set", "atoms=8", "--set", "samples=400"


@pytest.fixture
def image_directory(tmp_path):
    """A directory with one image of vertical stripes, in a subdirectory."""
    path = tmp_path / "images" / "nested" / "stripes.png"
    path.parent.mkdir(parents=True)
    Image.fromarray(np.tile(np.random.default_rng(0).integers(0, 256, 96, np.uint8), (64, 1))).save(path)
    return tmp_path / "images"


def test_atoms_learned_from_vertical_stripes_are_vertical_stripes(run_command, image_directory, tmp_path):
    path = tmp_path / "atoms.npz"
    result = run_command("dictionary", image_directory, "--out", path, *QUICK_OPTIONS, "--json")
    assert json.loads(result.out) == {"dictionary": str(path), "atoms": 8}
    patches = load_dictionary(path).reshape(8, 5, 5)
    np.testing.assert_allclose(patches, patches[:, :1].repeat(5, axis=1), atol=1e-5)
    np.testing.assert_allclose(np.square(patches).sum(axis=(1, 2)), 1, atol=1e-5)


def test_overwrite_replaces_only_a_file_that_hscdet_wrote(run_command, image_directory, tmp_path):
    path, image_path, foreign_path = tmp_path / "atoms.npz", next(image_directory.rglob("*.png")), tmp_path / "user.npz"
    np.savez(foreign_path, values=np.ones(3))
    (tmp_path / "link.npz").symlink_to(image_path)
    hscdet.dictionary(image_directory, path, overrides={"atoms": 4, "samples": 400})
    assert run_command("dictionary", image_directory, "--out", path, *QUICK_OPTIONS).has_error_line("--overwrite")
    for protected_path in (image_path, tmp_path / "link.npz", foreign_path):
        original_bytes = protected_path.read_bytes()
        result = run_command("dictionary", image_directory, "--out", protected_path, *QUICK_OPTIONS, "--overwrite")
        assert result.has_error_line(protected_path.name)
        assert protected_path.read_bytes() == original_bytes
    assert run_command("dictionary", image_directory, "--out", path, *QUICK_OPTIONS, "--overwrite").status == 0
    assert len(load_dictionary(path)) == 8


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["method=kmeans", "flips=none"], "flips would have no effect: method = 'kmeans'"),
        (["alpha=0.3"], "alpha would have no effect: method = 'ksvd'"),
        (["descriptor=sift", "patch_size=7"], "patch_size would have no effect: descriptor = 'sift'"),
        (["patch_size=4"], "patch_size must be odd, not 4"),
        (["atoms=5000"], "at most 4096 atoms, not 5000"),
        (["samples=10"], "too few to learn atoms = 100"),
    ],
)
def test_unusable_setting_is_rejected(image_directory, overrides, message):
    with pytest.raises(hscdet.InputError, match=message):
        hscdet.dictionary(image_directory, overrides=overrides)


@pytest.mark.parametrize("method", ["ksvd", "online", "kmeans", "nmf", "random"])
def test_every_method_gives_patches_that_hsc_accepts(image_directory, tmp_path, method):
    overrides = {"method": method, "atoms": 8, "samples": 400}
    atoms = hscdet.dictionary(image_directory, tmp_path / "atoms.npz", overrides=overrides)
    feature = hscdet.features.HSC(tmp_path / "atoms.npz")
    np.testing.assert_array_equal(feature.atoms, atoms)
    np.testing.assert_allclose(np.linalg.norm(atoms, axis=1), 1, atol=1e-5)
    assert (feature.mirror is not None) == (method == "ksvd")


def test_sift_words_of_vertical_stripes_have_only_horizontal_gradients(image_directory):
    atoms = hscdet.dictionary(image_directory, config="sift-1024", overrides=["atoms=4", "iterations=3"])
    orientation_energies = np.square(atoms).reshape(4, 16, 8).sum(axis=(0, 1))
    assert np.flatnonzero(orientation_energies > 1e-3).tolist() == [0, 4]
