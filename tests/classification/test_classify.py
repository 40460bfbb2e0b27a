import json
import shutil

import numpy as np
import pytest

import hscdet
from hscdet import InputError
from hscdet.core.images import resize_image
from hscdet.storage.archive import read_archive, write_archive
from hscdet.storage.files import list_shipped_files
from tests import synthetic
from tests.synthetic import write_file

LABELS = ["cross", "left", "ring"]
SMALL_SIFT, SMALL_HSC = ([f"{name}.atoms=64", f"{name}.iterations=5"] for name in ("sift", "hsc"))


def render_image(seed, label):
    return synthetic.make_scene(seed, [label], (64, 64), (44, 60))[0]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """30 training and 12 test images in split directories, and a model that was fitted on their parent."""
    root = tmp_path_factory.mktemp("classes")
    for index in range(42):
        split, label = "train" if index < 30 else "test", LABELS[index % 3]
        write_file(root / split / label / f"{index}.png", render_image(index, label))
    write_file(root / "train" / "ring" / "notes.txt", "not an image")
    hscdet.classify.fit(root, root / "model.npz", overrides=SMALL_SIFT + SMALL_HSC)
    return root


@pytest.fixture
def model_path(data_directory):
    return data_directory / "model.npz"


def test_fit_reads_the_training_split_and_test_the_test_split(run_command, data_directory, model_path):
    assert len(hscdet.classify.load(model_path).image_digests) == 30
    assert json.loads(run_command("classify", "test", data_directory, "--model", model_path, "--json").out) == {
        "accuracy": 1,
        "mean_class_accuracy": 1,
        "classes": dict.fromkeys(LABELS, 1),
        "images": 12,
        "untrained": [],
    }


def test_accuracies_count_errors_and_skip_unknown_classes(data_directory, model_path):
    rings, crosses = (sorted((data_directory / "test" / label).iterdir()) for label in ("ring", "cross"))
    scores = hscdet.classify.test(
        {"ring": rings[:3] + crosses[:1], "cross": crosses[1:2], "star": rings[3:]}, model_path
    )
    assert scores == {
        "accuracy": 0.8,
        "mean_class_accuracy": 0.875,
        "classes": {"cross": 1, "ring": 0.75},
        "images": 5,
        "untrained": ["star"],
    }


def test_exact_and_near_copies_of_training_images_are_not_tested(run_command, data_directory, model_path, tmp_path):
    output = run_command("classify", "test", data_directory / "train", "--model", model_path)
    assert output.has_error_line("--include-trained")
    shutil.copytree(data_directory / "test", tmp_path, dirs_exist_ok=True)
    write_file(tmp_path / "ring" / "reencoded.jpg", render_image(2, "ring"))
    write_file(tmp_path / "ring" / "resized.png", resize_image(render_image(5, "ring"), (48, 48)))
    write_file(tmp_path / "ring" / "flipped.png", render_image(8, "ring")[:, ::-1])
    assert hscdet.classify.test(tmp_path, model_path)["images"] == 12
    assert hscdet.classify.test(tmp_path, model_path, include_trained=True)["images"] == 15


def test_predict_continues_after_a_missing_file(run_command, data_directory, model_path):
    inputs = data_directory / "missing.png", data_directory / "test" / "ring"
    output = run_command("classify", "predict", *inputs, "--model", model_path, "--json")
    assert output.has_error_line("missing.png")
    predictions = [json.loads(line) for line in output.out.splitlines()]
    assert [prediction["label"] for prediction in predictions] == ["ring"] * 4
    assert all(0.5 < prediction["score"] <= 1 for prediction in predictions)


@pytest.mark.parametrize(
    "overrides",
    [
        ["descriptors=hsc", "hsc.method=ksvd", "hsc.coder=omp", "pooling=max-abs", *SMALL_HSC],
        ["descriptors=sift", "sift.method=kmeans", "sift.coder=llc", *SMALL_SIFT],
        ["descriptors=sift", "sift.method=random", "sift.coder=vq", "pooling=mean", "sift.atoms=64"],
        ["descriptors=sift", "sift.codebook=sift-1024"],
    ],
)
def test_each_descriptor_codebook_and_coder_classifies(data_directory, overrides):
    classifier = hscdet.classify.fit(data_directory / "train", overrides=overrides)
    assert hscdet.classify.test(data_directory / "test", classifier)["accuracy"] > 0.8


def test_model_does_not_depend_on_the_thread_count(data_directory, model_path):
    hscdet.set_threads(1)
    classifier = hscdet.classify.fit(data_directory / "train", overrides=SMALL_SIFT + SMALL_HSC)
    np.testing.assert_array_equal(classifier.linear.weights, hscdet.classify.load(model_path).linear.weights)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (200, 200)])
def test_tiny_or_uniform_image_gets_a_valid_score(model_path, shape):
    assert 1 / len(LABELS) <= hscdet.classify.load(model_path).predict(np.zeros(shape)).score <= 1


def test_invalid_data_or_output_is_one_error_line(run_command, data_directory, model_path, tmp_path):
    def run_fit(data, out, *options):
        return run_command("classify", "fit", data, "--out", out, *options)

    assert run_fit(data_directory, model_path).has_error_line("--overwrite")
    assert run_fit(data_directory, data_directory / "train/ring/2.png", "--overwrite").has_error_line("is an input")
    assert run_fit(data_directory / "train" / "ring", tmp_path / "m.npz").has_error_line("subdirectory")
    write_file(tmp_path / "data" / "ring" / "a.png", render_image(0, "ring"))
    assert run_fit(tmp_path / "data", tmp_path / "m.npz").has_error_line("two classes")


def test_model_file_has_no_absolute_path(data_directory, tmp_path):
    codebook = list_shipped_files("weights/dictionaries", ".npz")["sift-1024"].absolute()
    overrides = {"sift.codebook": str(codebook)}
    hscdet.classify.fit(data_directory, tmp_path / "m.npz", config="thesis-classify", overrides=overrides)
    assert read_archive(tmp_path / "m.npz").content["encoder"]["config"]["sift"]["codebook"] == "sift-1024.npz"


def test_model_with_inconsistent_shapes_is_refused(model_path, tmp_path):
    archive = read_archive(model_path)
    archive.content["encoder"]["codebooks"]["sift"] = np.ones((64, 7))
    write_archive(tmp_path / "bad.npz", archive)
    with pytest.raises(InputError, match=r"bad\.npz: the sift codebook has shape"):
        hscdet.classify.load(tmp_path / "bad.npz")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["descriptors=sift", "hsc.block=2"], r"hsc\.block would have no effect"),
        (["sift.codebook=sift-1024", "sift.atoms=64"], r"sift\.atoms would have no effect"),
        (["sift.sparsity=3"], "neither method=online nor coder=lasso uses it"),
        (["descriptors=colour", "pooling=mean"], "pooling would have no effect"),
        (["C=1e300"], "C = "),
        (["descriptors=hsc", "hsc.block=8", "hsc.channels=256"], r"hsc\.samples=100000 needs over 4 GB"),
    ],
)
def test_unused_or_extreme_override_is_refused(data_directory, overrides, message):
    with pytest.raises(InputError, match=message):
        hscdet.classify.fit(data_directory, overrides=overrides)
