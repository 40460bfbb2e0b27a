"""The command line. Each command is a thin call to the public function of the same name."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import typer

from hscdet import __version__
from hscdet.cli import anomaly, classify, demo, detect, dictionary, evaluate, label, show, test, train
from hscdet.cli.common import ERROR_EXIT_STATUS, command_arguments, print_error
from hscdet.core.errors import InputError, is_out_of_memory

TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    demo.demo,
    train.train,
    test.test,
    evaluate.evaluate,
    detect.detect,
    show.show,
    dictionary.dictionary,
    label.label,
):
    app.command()(_command)
app.add_typer(classify.app, name="classify")
app.add_typer(anomaly.app, name="anomaly")


def _print_version(requested: bool) -> None:
    if requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """Train and run object detectors on Histograms of Sparse Codes, on a CPU, with no pretrained network."""


@contextmanager
def _interrupt_on_termination() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGTERM and SIGHUP, so that outputs are closed as after Ctrl-C.

    The exit status is then 128 plus the signal's number. A signal that is ignored, as under `nohup`, stays ignored.
    """
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # a repeated signal must not abort the cleanup
            raise KeyboardInterrupt

    handled_signals = [number for number in TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled_signals:
        signal.signal(number, raise_interrupt)
    try:
        yield
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
        if received_signals:
            sys.exit(128 + received_signals[0])


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Invalid input, an I/O failure or a failed allocation prints one line and exits with status 2."""
    if arguments is None:  # the process is hscdet's, and need not scan Numba's objects for cycles before it exits
        atexit.register(gc.freeze)
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    command_arguments.set(arguments)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # BLAS is limited to one thread, and starting more is slow
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's; hscdet reports its limit in one line
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names outside the terminal's encoding
    try:
        with _interrupt_on_termination():
            sys.exit(app(arguments, prog_name="hscdet", standalone_mode=False))
    except typer.TyperException as error:
        print_error(error.format_message())
    except InputError as error:
        print_error(error)
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        print_error("out of memory")
    sys.exit(ERROR_EXIT_STATUS)
