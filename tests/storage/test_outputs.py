import errno
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from hscdet import InputError, set_threads
from hscdet.runtime.parallel import map_ordered
from hscdet.storage.files import replace_atomically, write_text
from hscdet.storage.names import NameAllocator
from hscdet.storage.outputs import plan_output_directory, plan_output_file

STORED_DICTIONARY = Path(__file__).parents[1] / "stored" / "dictionary-1.npz"


def write_results(directory, contents, *, inputs=(), error=None, stale_pattern=None, **options):
    with plan_output_directory(directory, inputs=inputs, overwrite=True) as plan:
        paths = {plan.add_file(name, **options): text for name, text in contents.items()}
        if stale_pattern:
            plan.remove_stale(stale_pattern)
        for path, text in paths.items():
            write_text(path, text)
        if error:
            raise error


def read_results(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".hscdet-outputs"]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_overwrite_replaces_earlier_results_even_in_a_copied_directory(tmp_path):
    write_results(tmp_path / "first", {"a.txt": "old", "sub/b.txt": "old"})
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    write_results(tmp_path / "copy", {"sub/b.txt": "new", "c.txt": "new"})
    assert read_results(tmp_path / "copy") == {"a.txt": "old", "sub/b.txt": "new", "c.txt": "new"}


def test_non_empty_directory_requires_overwrite(tmp_path):
    write_results(tmp_path, {"a.txt": "old"})
    with pytest.raises(InputError, match="is not empty"), plan_output_directory(tmp_path, inputs=[], overwrite=False):
        pass


def test_user_file_is_never_replaced(tmp_path):
    (tmp_path / "a.txt").write_text("user")
    with pytest.raises(InputError, match=r"a\.txt: is not a recorded result"):
        write_results(tmp_path, {"b.txt": "new", "a.txt": "new"})
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]
    assert read_results(tmp_path) == {"a.txt": "user"}


def test_modified_result_is_never_replaced(tmp_path):
    write_results(tmp_path, {"a.txt": "old"})
    (tmp_path / "a.txt").write_text("OLD")
    write_results(tmp_path, {"b.txt": "new"})
    with pytest.raises(InputError, match=r"a\.txt: was modified"):
        write_results(tmp_path, {"a.txt": "new"})


def test_result_modified_during_the_work_is_kept(tmp_path):
    write_results(tmp_path, {"a.txt": "old"})
    with plan_output_directory(tmp_path, inputs=[], overwrite=True) as plan:
        write_text(plan.add_file("a.txt"), "new")
        (tmp_path / "a.txt").write_text("user")
    assert read_results(tmp_path) == {"a.txt": "user", "a-2.txt": "new"}


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize("input_name", ["inputs/link.txt", "inputs"])
def test_earlier_result_that_is_an_input_is_refused_through_links(tmp_path, create_link, input_name):
    write_results(tmp_path / "out", {"a.txt": "old"})
    (tmp_path / "inputs").mkdir()
    create_link(tmp_path / "out/a.txt", tmp_path / "inputs/link.txt")
    with pytest.raises(InputError, match=r"a\.txt: is an input"):
        write_results(tmp_path / "out", {"a.txt": "new"}, inputs=[None, "person", tmp_path / input_name])


@pytest.mark.parametrize(
    ("error", "recording", "expected"),
    [
        (KeyboardInterrupt, False, {"a.txt": "old"}),
        (InputError, False, {"a.txt": "old"}),
        (KeyboardInterrupt, True, {"a.txt": "old", "a-2.txt": "new"}),
        (InputError, True, {"a.txt": "old", "a-2.txt": "new"}),
    ],
)
def test_incomplete_run_keeps_earlier_results_and_recordings(tmp_path, error, recording, expected):
    write_results(tmp_path, {"a.txt": "old"})
    with pytest.raises(error):
        write_results(tmp_path, {"a.txt": "new"}, error=error, recording=recording)
    assert read_results(tmp_path) == expected


def test_file_that_a_running_task_writes_after_an_interruption_is_recorded(tmp_path):
    task_started = threading.Event()

    def write_after_delay(path):
        task_started.set()
        time.sleep(0.05)
        write_text(path, "old")

    def yield_then_interrupt(path):
        yield path
        task_started.wait()
        raise KeyboardInterrupt

    set_threads(2)
    with pytest.raises(KeyboardInterrupt), plan_output_directory(tmp_path, inputs=[], overwrite=False) as plan:
        list(map_ordered(write_after_delay, yield_then_interrupt(plan.add_file("a.txt"))))
    assert read_results(tmp_path) == {"a.txt": "old"}
    write_results(tmp_path, {"a.txt": "new"})
    assert read_results(tmp_path) == {"a.txt": "new"}


def test_only_unmodified_stale_results_are_removed(tmp_path):
    write_results(tmp_path, {f"{name}/frame.txt": "old" for name in "abcd"})
    (tmp_path / "a").rename(tmp_path / "alice")
    (tmp_path / "b/frame.txt").write_text("user")
    write_results(tmp_path, {"c/frame.txt": "new"}, stale_pattern="*/frame.txt")
    assert read_results(tmp_path) == {"alice/frame.txt": "old", "b/frame.txt": "user", "c/frame.txt": "new"}
    assert not (tmp_path / "d").exists()


def test_check_pattern_refuses_a_matching_user_file(tmp_path):
    (tmp_path / "frame-1.txt").write_text("user")
    with plan_output_directory(tmp_path, inputs=[], overwrite=True) as plan:
        plan.check_pattern("*.jpg")
        with pytest.raises(InputError, match=r"frame-1\.txt: is not a recorded result"):
            plan.check_pattern("frame-*")


def test_second_writer_is_refused_and_an_unused_directory_is_removed(tmp_path):
    directory = tmp_path / "runs/first"
    with plan_output_directory(directory, inputs=[], overwrite=False):
        for _ in range(2):
            with pytest.raises(InputError, match="another hscdet command is writing"):
                write_results(directory, {"a.txt": "new"})
    assert list(tmp_path.iterdir()) == []


def test_only_what_a_killed_process_wrote_is_replaceable(tmp_path):
    script = """if True:
        import os, sys
        from hscdet.storage.files import replace_atomically, write_text
        from hscdet.storage.outputs import plan_output_directory
        with plan_output_directory(sys.argv[1], inputs=[], overwrite=False) as plan:
            write_text(plan.add_file("a.txt"), "old")
            write_text(plan.add_file("edited.txt"), "old")
            with replace_atomically(plan.add_file("b.txt")) as path:
                path.write_text("incomplete")
                os._exit(9)
    """
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    for name in ("b.txt", "edited.txt"):
        (tmp_path / name).write_text("user")
    for name, message in (("b.txt", "is not a recorded result"), ("edited.txt", "was modified")):
        with pytest.raises(InputError, match=message):
            write_results(tmp_path, {name: "new"})
    write_results(tmp_path, {"a.txt": "new"})
    assert read_results(tmp_path) == {"a.txt": "new", "b.txt": "user", "edited.txt": "user"}


def test_result_edited_before_its_command_ends_is_not_replaceable(tmp_path):
    with plan_output_directory(tmp_path, inputs=[], overwrite=False) as plan:
        write_text(plan.add_file("a.txt"), "old")
        (tmp_path / "a.txt").write_text("user")
    with pytest.raises(InputError, match="was modified"):
        write_results(tmp_path, {"a.txt": "new"})


def test_output_file_replaces_only_an_archive_that_is_not_an_input(tmp_path):
    archive_path = STORED_DICTIONARY.copy(tmp_path / "archive.npz")
    np.savez(tmp_path / "user.npz", header=np.zeros(3))
    for name, inputs, overwrite, message in [
        ("archive.npz", [], False, "pass --overwrite"),
        ("archive.npz", [archive_path], True, "is an input"),
        ("user.npz", [], True, "hscdet did not write it"),
    ]:
        planner = plan_output_file(tmp_path / name, inputs=inputs, overwrite=overwrite)
        with pytest.raises(InputError, match=message), planner:
            pass
    with plan_output_file(archive_path, inputs=[], overwrite=True):
        write_text(archive_path, "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive.npz", "user.npz"]


def test_full_disk_error_names_the_final_path(tmp_path):
    write_results(tmp_path, {"a.txt": "old"})
    with (
        pytest.raises(OSError) as raised,
        plan_output_directory(tmp_path, inputs=[], overwrite=True) as plan,
        replace_atomically(plan.add_file("a.txt")),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert raised.value.filename == str(tmp_path / "a.txt")


def test_allocated_names_are_valid_and_distinct():
    allocator = NameAllocator()
    stems = ["a", "A", "a-3", "a", "../x", os.fsdecode(b"caf\xe9"), "", "é" * 200, "é" * 201]
    expected = ["a", "A-2", "a-3", "a-4", "%2E.%2Fx", "caf%E9", "unnamed", "é" * 125, "é" * 124 + "-2"]
    assert [allocator.allocate_name(stem, ".png") for stem in stems] == [Path(f"{stem}.png") for stem in expected]
