"""The commands that receive and send over the DICOM network."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

import nasoseg
from nasoseg.cli.options import argument, option, output_as, switch, taking
from nasoseg.cli.terminal import resumable, say, show, with_options

_SiteFile = Annotated[Path, typer.Option(help="Your site file, with its node table and destinations.")]


@taking(
    "model refiner device",
    folder=option(Path, "Take the files that another receiver writes here, and open no port.", metavar="DIR"),
)
def listen(rules: _SiteFile, output: Annotated[Path, output_as("The folder for the results.")], **options: Any) -> None:
    """Receive studies from a scanner or a PACS, outline each once, and send the contours on."""
    with resumable("What was received is kept"):
        nasoseg.listen(output, rules=rules, tell=_log, finished=_log_outcome, spell=with_options, **options)


def _log(remark: str) -> None:
    with suppress(OSError):  # a log on a full disk must not stop the node
        say(f"{datetime.now():%Y-%m-%d %H:%M:%S} {remark}")


def _log_outcome(outcome: Any) -> None:
    result = outcome.result
    finding = f"{result.volume_ml:.1f} ml" if result.status == "ok" else "nothing found"
    flags = f" (review: {', '.join(dict.fromkeys(flag.code for flag in result.flags))})" if result.flags else ""
    _log(f"{result.case}: failed. {result.error}" if result.error else f"{result.case}: {finding}{flags}")
    for note in outcome.notes:
        _log(note)


@taking(
    "",
    again=switch("--again", "Also send what a destination has had before."),
    wait=option(float, "How long to keep trying a destination that is down.", default=30, min=0, metavar="SECONDS"),
)
def send(
    output: Annotated[Path, argument("An output folder, or one case's folder.", metavar="FOLDER")],
    rules: _SiteFile,
    **options: Any,
) -> None:
    """Send the contours in an output folder to the destinations in the site file."""
    with resumable("What was sent is recorded"):
        deliveries = nasoseg.send(output, rules=rules, tell=say, **options)
    for one in deliveries:
        if not one.error:
            show(f"{one.case}: {'skipped, already sent' if one.is_skipped else 'sent'} to {one.destination}")
    for error in dict.fromkeys(one.error for one in deliveries if one.error):
        say(error)
    raise typer.Exit(int(any(one.error for one in deliveries)))
