import pytest

from hscdet import InputError
from hscdet.classification.class_directories import find_labelled_images


def list_selected_directories(root, layout, **options):
    """Create one image in each directory of `layout`, and return `directory=label` for the selected images."""
    for directory in layout.split():
        (root / directory).mkdir(parents=True, exist_ok=True)
        (root / directory / "0.png").touch()
    images = find_labelled_images(root, **options)
    return " ".join(sorted(f"{path.parent.relative_to(root).as_posix()}={label}" for path, label in images))


@pytest.mark.parametrize(
    ("layout", "expected_training", "expected_test"),
    [
        ("a b/x", "a=a b/x=b", "a=a b/x=b"),
        ("train/a train/b val/a test/a", "train/a=a train/b=b", "test/a=a"),
        ("Training/a Training/b Validation/a", "Training/a=a Training/b=b", "Validation/a=a"),
        ("train/a train/b valid/b test", "train/a=a train/b=b", "valid/b=b"),
        ("train/a train/b", "train/a=a train/b=b", "train/a=a train/b=b"),
        ("trainset/a test_images/a", "trainset/a=a", "test_images/a=a"),
        ("seg_train/seg_train/a seg_test/seg_test/a seg_pred", "seg_train/seg_train/a=a", "seg_test/seg_test/a=a"),
        ("pets/train/a pets/train/b pets/test/a", "pets/train/a=a pets/train/b=b", "pets/test/a=a"),
        ("a b test/a test/b", "a=a b=b", "test/a=a test/b=b"),
        ("a/train a/test b/train b/val", "a/train=a b/train=b", "a/test=a"),
        ("a a/test b", "a=a b=b", "a/test=a"),
        (
            "train/bus train/train test/bus test/train",
            "train/bus=bus train/train=train",
            "test/bus=bus test/train=train",
        ),
        ("bus train", "bus=bus train=train", "bus=bus train=train"),
        ("invalid valid", "invalid=invalid valid=valid", "invalid=invalid valid=valid"),
        ("flask test_tube", "flask=flask test_tube=test_tube", "flask=flask test_tube=test_tube"),
    ],
)
def test_split_directories_select_images_and_are_not_classes(tmp_path, layout, expected_training, expected_test):
    assert list_selected_directories(tmp_path, layout, training=True) == expected_training
    assert list_selected_directories(tmp_path, layout, training=False) == expected_test


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("train test", "has the splits test, train, but needs a training split with class subdirectories"),
        ("test/a test/b val/a", "needs a training split"),
        ("a b test", "test: could be a split or a class"),
        ("bus train/steam train/diesel", "train: could be the training split, or a class like bus"),
        ("nut/train/good nut/test/bent screw/train/good", "nut: could be a class, or a data set"),
        (".", "needs a subdirectory"),
    ],
)
def test_ambiguous_training_layout_is_refused(tmp_path, layout, message):
    with pytest.raises(InputError, match=message):
        list_selected_directories(tmp_path, layout, training=True)


def test_known_label_is_a_class_whatever_its_name(tmp_path):
    selected = list_selected_directories(tmp_path, "control test", training=False, known_labels=["control", "test"])
    assert selected == "control=control test=test"
