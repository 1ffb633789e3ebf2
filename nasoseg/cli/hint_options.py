"""Options that say where the tumour is."""

import re
import unicodedata
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from nasoseg.formats.hints import Hints
    from nasoseg.formats.labelled import LabelChoice
    from nasoseg.store.model import Model
    from nasoseg.store.result import VoxelBox

Hint = Annotated[
    list[str] | None,
    typer.Option(
        "--hint",
        metavar="BOX|FILE|ROI",
        help="Roughly where the tumour is: I0:I1,J0:J1,K0:K1 as nasoseg preview gives it, or a file or a ROI "
        "with a rough box or blob. Needs no model. Repeat it for separate lesions.",
    ),
]


def parse_box(text: str, option: str) -> "VoxelBox":
    from nasoseg.store.result import VoxelBox

    match = re.fullmatch("[,;]".join([r"(\d{1,9}):(\d{1,9})"] * 3), _plain(text))
    limits = [int(number) for number in match.groups()] if match else []
    if not limits or any(start >= stop for start, stop in zip(limits[::2], limits[1::2], strict=True)):
        raise typer.BadParameter("give three rising ranges of voxels, such as 200:320,180:300,8:20.", param_hint=option)
    return VoxelBox(start=tuple(limits[::2]), stop=tuple(limits[1::2]))


def _plain(text: str) -> str:
    """A Chinese keyboard types colons and commas at full width."""
    return unicodedata.normalize("NFKC", text).replace(" ", "")


def parse_hints(texts: list[str] | None, choice: "LabelChoice | None" = None) -> "Hints | None":
    if not texts:
        return None
    from nasoseg.formats.hints import Hints
    from nasoseg.formats.labelled import LabelChoice

    boxes = [text for text in texts if re.fullmatch(r"[-\d.,;:]*", _plain(text)) and not _plain(text).isdecimal()]
    names = tuple(text for text in texts if text not in boxes)
    return Hints(tuple(parse_box(text, "--hint").as_box() for text in boxes), names, choice or LabelChoice())


def model_or_guide(name: str | None, refiner: str | None, *, is_pointed: bool) -> "Model | None":
    """None stands for the guide if the user has pointed, and else for the demonstration model."""
    from nasoseg.store.catalogue import DEMO, chosen_model, find_model
    from nasoseg.store.guide import GUIDE

    if name == GUIDE and not is_pointed:
        raise typer.BadParameter("the guide must be told where the tumour is; add --hint.", param_hint="--model")
    model = None if name == GUIDE else chosen_model(name)
    if refiner and is_pointed and not model:
        raise typer.BadParameter("chooses within a model; name one with --model.", param_hint="--refiner")
    if refiner:
        (model or find_model(DEMO)).refiner(refiner)
    return model
