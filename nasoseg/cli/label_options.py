"""Options of the commands that read labels."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from nasoseg.formats.labelled import LabelChoice

_PANEL = "Labels"

LabelValues = Annotated[
    list[int] | None,
    typer.Option(
        "--label",
        metavar="VALUE",
        min=1,
        help="The tumour's value in labels that hold several. Repeat it to join values.",
        rich_help_panel=_PANEL,
    ),
]
RoiName = Annotated[
    list[str] | None,
    typer.Option(
        "--roi",
        metavar="NAME",
        help="The tumour's name among ROIs, segments or label files; by default GTVp and its like. Repeat it to join.",
        rich_help_panel=_PANEL,
    ),
]


def label_choice(values: list[int] | None = None, roi: list[str] | None = None) -> "LabelChoice":
    from nasoseg.formats.labelled import LabelChoice

    names = tuple(dict.fromkeys(name.strip() for name in roi or ()))
    if not all(names):
        raise typer.BadParameter("give the name of a ROI.", param_hint="--roi")
    return LabelChoice(tuple(sorted(set(values or ()))), names)
