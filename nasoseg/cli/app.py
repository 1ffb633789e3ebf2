"""The program: gathers the commands and turns a UserError into a message."""

import atexit
import gc
import io
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from nasoseg import DISCLAIMER, __version__
from nasoseg.atomic import clear_scratch
from nasoseg.cli import contours, evaluation, models, node
from nasoseg.cli.terminal import say, show
from nasoseg.devices import is_out_of_memory
from nasoseg.errors import UsageError, UserError

app = typer.Typer(
    help=f"Outline nasopharyngeal carcinoma on MRI. {DISCLAIMER}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        show(f"nasoseg {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    clear_scratch()


for module, names in (
    (contours, "segment complete preview inspect export convert"),
    (models, "train prepare crossval replicate"),
    (evaluation, "evaluate"),
    (node, "listen send"),
):
    for name in names.split():
        app.command()(getattr(module, name))
app.add_typer(models.models, name="models")


class _Said(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def _stopped_like_ctrl_c() -> Iterator[None]:
    """A scheduler's SIGTERM and a closed terminal's SIGHUP unwind the run too, so that no patient's images stay."""
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not cut the cleaning short
            raise KeyboardInterrupt

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    # One that is ignored, as under nohup, stays so.
    taken = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        clear_scratch()  # what stopped workers left
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            sys.exit(128 + received[0])


def _skip_last_collection() -> None:
    """It would scan all that was imported once more. But Triton, which torch may load, lists what is left as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    atexit.register(_skip_last_collection)
    # Redirected output on Windows has a code page that lacks most names.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("nasoseg")
    log.handlers, log.propagate = [_Said()], False
    log.setLevel(logging.INFO)
    try:
        with _stopped_like_ctrl_c():
            app(arguments, prog_name="nasoseg")
    except UserError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except PermissionError as error:
        say(f"{error.filename}: may not be accessed; check its permissions.")
        sys.exit(1)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        say("There is not enough memory free; close other programs, or use a smaller recipe or another --device.")
        sys.exit(1)
