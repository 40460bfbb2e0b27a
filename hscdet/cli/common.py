"""Options and output that commands share."""

import functools
import inspect
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import hscdet
from hscdet.media.urls import get_display_name
from hscdet.report.table import format_score_table
from hscdet.runtime.progress import log

ERROR_EXIT_STATUS = 2

Threads = Annotated[int | None, Option("--threads", metavar="N", help="Default: HSCDET_THREADS, or else every core.")]
Quiet = Annotated[bool, Option("--quiet", help="Print no progress and no warnings.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace results that hscdet wrote earlier in --out.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A data set's directory, or its annotation file.")]
Classes = Annotated[str | None, Option("--classes", metavar="A,B", help="Default: all.")]
FORMAT_HELP = (
    "Annotation format, where DATA holds several: pascal-voc, coco, yolo, labelme, cvat, imglab, csv, mot, "
    "pascal-text or inria."
)
Format = Annotated[str | None, Option("--format", metavar="NAME", help=FORMAT_HELP)]
Split = Annotated[str | None, Option("--split", metavar="NAME", help="Such as train, val, test or all.")]
MinSize = Annotated[
    float | None,
    Option("--min-size", metavar="PX", help="The smallest object height; the image is enlarged if necessary."),
]
MaxSize = Annotated[float | None, Option("--max-size", metavar="PX", help="The largest object height.")]
Exhaustive = Annotated[bool, Option("--exhaustive", help="Disable the cascade.")]
IncludeTrained = Annotated[bool, Option("--include-trained", help="Keep images that a model was trained on.")]
Config = Annotated[str, Option("--config", metavar="NAME_OR_FILE", help="A shipped config, or a TOML file.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting of the config.")]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")]
MODEL_HELP = "A shipped name, a model.npz, a voc-release5 .mat, or a directory of models."


_json_output = ContextVar("json_output", default=False)
command_arguments = ContextVar[Sequence[str]]("command_arguments", default=())


def add_common_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--threads`, `--quiet` and `--json` to a command, and apply them before it runs."""

    @functools.wraps(command, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def run_command(*, threads: Threads = None, quiet: Quiet = False, json: Json = False, **arguments: Any) -> None:
        from hscdet.runtime.thread_limits import limit_opencv_threads  # imports OpenCV, which `--help` does not need

        _configure_process(threads, quiet)
        with _json_output.set(json), limit_opencv_threads():
            command(**arguments)

    *common_parameters, _ = inspect.signature(run_command, follow_wrapped=False).parameters.values()
    parameters = [*inspect.signature(command).parameters.values(), *common_parameters]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def print_output(content: Any, text: str) -> None:
    """Print a command's result on standard output: `content` as one JSON line with `--json`, and otherwise `text`."""
    print(json.dumps(content) if _json_output.get() else text, flush=True)


def print_score_table(scores: Any) -> None:
    """Print the result of `test`, `evaluate` or `demo`."""
    print_output(scores, format_score_table(scores))


def _configure_process(threads: int | None, quiet: bool) -> None:
    """Set up logging and the thread count. Only the command line does this, because it owns the process."""
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.ERROR if quiet else logging.INFO)
    logging.getLogger("distributed.client").disabled = True  # its tracebacks duplicate the one-line `ClusterError`
    hscdet.set_threads(threads)


def print_error(error: object) -> None:
    """Print `error` as one line on standard error, without the credentials of any URL among the arguments."""
    message = str(error)
    for argument in command_arguments.get():
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if (display_name := get_display_name(value)) != value:
            message = message.replace(value, display_name).replace(str(Path(value)), display_name)
    print("hscdet:", *message.splitlines(), file=sys.stderr)


@contextmanager
def continue_on_error() -> Iterator[Callable[[Exception], None]]:
    """Yield a handler that prints an error and lets the batch continue. After any error, exit with status 2."""
    failed = False

    def handle_error(error: Exception) -> None:
        nonlocal failed
        failed = True
        print_error(error)

    yield handle_error
    if failed:
        sys.exit(ERROR_EXIT_STATUS)
