"""The behaviour that all commands share."""

import errno
import signal

import pytest
import typer

from hscdet.cli import TERMINATION_SIGNALS, app
from hscdet.runtime.parallel import get_thread_count


@pytest.fixture
def replace_demo(monkeypatch):
    """Make `hscdet demo` call `action`, and print an empty result."""

    def replace(action):
        monkeypatch.setattr("hscdet.demo", lambda out, overwrite: action() or {"models": []})

    return replace


def iterate_commands(command):
    if not hasattr(command, "commands"):
        yield command
    for subcommand in getattr(command, "commands", {}).values():
        yield from iterate_commands(subcommand)


def test_every_command_has_the_common_options():
    for command in iterate_commands(typer.main.get_command(app)):
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert flags >= {"--threads", "--quiet", "--json"}, command.name


def test_common_options_apply_before_the_command_runs(run_command, replace_demo):
    thread_counts = []
    replace_demo(lambda: thread_counts.append(get_thread_count()))
    assert run_command("demo", "--threads", 7, "--json") == (0, '{"models": []}\n', "")
    assert thread_counts == [7]


@pytest.mark.parametrize("signal_number", TERMINATION_SIGNALS)
def test_termination_signal_interrupts_once_and_sets_the_exit_status(run_command, replace_demo, signal_number):
    events = []

    def receive_signal_twice():
        try:
            signal.raise_signal(signal_number)
        except KeyboardInterrupt:
            signal.raise_signal(signal_number)
            events.append("cleaned up")
            raise

    replace_demo(receive_signal_twice)
    previous_handler = signal.signal(signal_number, signal.SIG_DFL)
    try:
        assert run_command("demo").status == 128 + signal_number
    finally:
        assert signal.signal(signal_number, previous_handler) == signal.SIG_DFL
    assert events == ["cleaned up"]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), "hscdet: out of memory\n"),
        (OSError(errno.ENOSPC, "No space left on device", "a.png"), "hscdet: a.png: No space left on device\n"),
    ],
)
def test_exhausted_resource_is_one_line(run_command, replace_demo, error, expected):
    def raise_error():
        raise error

    replace_demo(raise_error)
    assert run_command("demo") == (2, "", expected)


@pytest.mark.parametrize("arguments", [["train", "{}", "--out", "run"], ["test", ".", "--model={}"], ["{}"]])
def test_url_given_as_a_path_is_printed_without_credentials(run_command, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    result = run_command(*(argument.format("http://admin:secret@127.0.0.1/video") for argument in arguments))
    assert result.has_error_line("http://127.0.0.1/video")
    assert "secret" not in result.err
