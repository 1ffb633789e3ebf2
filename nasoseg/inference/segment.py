"""Finding the tumour in one case with a trained model, or with the guide where the user points."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Self

from nasoseg.atomic import sha256_of
from nasoseg.case import PRIMARY, SEQUENCES, Case, ScanOptions
from nasoseg.datasets.labelled import LabelChoice
from nasoseg.devices import choose_device
from nasoseg.discovery.sources import SequenceChoice
from nasoseg.errors import Place, UsageError, UserError
from nasoseg.grid import Box
from nasoseg.inference.align import align_case
from nasoseg.inference.flags import model_flags, review_flags
from nasoseg.inference.hinted import Refinement, check_hint, hint_flags, outline_hints, with_others
from nasoseg.inference.hints import Hints, parse_box, read_hints, within_scan
from nasoseg.inference.model import DEMO, Model, default_model, load_model
from nasoseg.inference.outline import Stopwatch, outline
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.inference.segmentation import ModelUsed, Segmentation
from nasoseg.stages.chain import Chain
from nasoseg.stages.guide import GUIDE, GUIDE_FILE
from nasoseg.text import as_list

# Threads share one copy of the model.
_NETWORKS = threading.Lock()


@dataclass(frozen=True)
class SegmentOptions:
    """With no `model`, the guide draws in `hints` or `box`.

    With none of the three, phantoms get the demonstration model and real scans are refused.
    """

    model: Model | None = None
    refiner: str | None = None
    device: str = "auto"
    box: Box | None = None
    hints: Hints | None = None

    @classmethod
    def of(
        cls,
        model: Model | Place | None,
        refiner: str | None,
        device: str,
        box: str | None,
        hint: Place | Sequence[Place] | None,
        labels: LabelChoice,
    ) -> Self:
        if hint and box:
            raise UsageError("`box`", "cannot go with `hint`; give one of the two.")
        if labels != LabelChoice() and not hint:
            raise UsageError("`hint`", "`label` and `roi` choose within a hint's file; name it.")
        if model == GUIDE and not (hint or box):
            raise UsageError("`model`", "the guide must be told where the tumour is; add `hint`.")
        if not isinstance(model, Model):
            model = None if model == GUIDE else load_model(model) if model else default_model()
        if refiner and (hint or box) and not model:
            raise UsageError("`refiner`", "chooses within a model; name one with `model`.")
        refiner = refiner and (model or load_model(DEMO)).refiner(refiner.lower().replace("-", "_"))
        hints = Hints.of(as_list(hint), labels) if hint else None
        return cls(model, refiner, device, parse_box(box, "`box`") if box else None, hints)

    @property
    def is_pointed(self) -> bool:
        return bool(self.box or self.hints)

    def choosing(self, scans: ScanOptions) -> SequenceChoice:
        """Series as the model knows them."""
        choice, manifest = SequenceChoice.of(**scans), self.model and self.model.manifest
        return (
            replace(choice, fat_suppressed_t2=manifest.fat_suppressed_t2, known=manifest.sequences)
            if manifest
            else choice
        )


def segment(
    case: Case,
    *,
    model: Model | Place | None = None,
    hint: Place | Sequence[Place] | None = None,
    box: str | None = None,
    refiner: str | None = None,
    label: int | Sequence[int] | None = None,
    roi: str | Sequence[str] | None = None,
    device: str = "auto",
) -> Segmentation:
    """Outline one case with `model`, or else with the user's default one, or else from `hint` with the guide."""
    options = SegmentOptions.of(model, refiner, device, box, hint, LabelChoice.of(label, roi))
    if options.hints and case.source:
        options = replace(options, hints=options.hints.for_case(case.source, is_alone=True))
    return find_tumour(case, Stopwatch(), options)


def find_tumour(case: Case, watch: Stopwatch, options: SegmentOptions) -> Segmentation:
    grid, where = case.image.grid, case.scans[case.reference].where
    hints = read_hints(options.hints, case.source, grid, where) if options.hints else []
    box = options.box and within_scan(options.box, grid, where, "`box`")
    model = None if options.is_pointed and not options.model else _model_for(case, options.model)
    watch.lap("read")
    aligned = align_case(case, model.manifest.sequences if model else SEQUENCES)
    watch.lap("align")
    image = model and working_image(aligned.volumes, working_grid(grid, model.manifest.recipe.grid))
    watch.lap("resample")
    with _NETWORKS:
        refinement = None
        if model and image:
            refinement = Refinement(load_chain(model, options.device), model.refiner(options.refiner), image)
            is_known = case.scans[case.reference].fingerprint in model.manifest.fingerprints
            used = ModelUsed(model.name, model.fingerprint, refinement.refiner, model.manifest.demonstration, is_known)
            watch.lap("load_model")
        else:
            used = guide_used()
        if refinement and not hints:
            drawn = outline(refinement.image, refinement.chain, refinement.refiner, grid, watch, box)
        else:
            hints, image_on = [box] if box else hints, partial(working_image, aligned.volumes)
            for hint in hints:
                check_hint(hint, grid, image_on, where)
            drawn = outline_hints(hints, grid, image_on, refinement, confined=bool(box))
            watch.lap("refine")
            drawn = with_others(drawn, refinement, watch) if refinement else drawn
    flags = (
        *(model_flags(image, drawn, model.manifest, used.refiner) if model and image else ()),
        *hint_flags(drawn, has_model=bool(model)),
        *review_flags(case, aligned, drawn),
    )
    primary = model.manifest.structures[0] if model else PRIMARY
    return Segmentation(case, aligned, drawn, used, flags, options.is_pointed, watch.seconds, primary)


@cache
def guide_used() -> ModelUsed:
    return ModelUsed(name=GUIDE, fingerprint=sha256_of(GUIDE_FILE)[:16], refiner=GUIDE, demonstration=False)


def real_scan_refusal(where: str) -> UserError:
    return UserError(
        where,
        "is a real scan, and no model of yours is named; say roughly where the tumour is with `hint` "
        "(nasoseg preview lets you drag the box), or make a model with nasoseg train and name it with `model`.",
    )


def _model_for(case: Case, chosen: Model | None) -> Model:
    if not (chosen or case.is_phantom):
        raise real_scan_refusal(case.scans[case.reference].where)
    model = chosen or load_model(DEMO)
    if not set(case.scans) & set(model.manifest.sequences):
        known = ", ".join(model.manifest.sequences)
        raise UserError(case.name, f"has none of the model's sequences ({known}); add one, or use another `model`.")
    return model


@lru_cache(maxsize=1)
def load_chain(model: Model, device: str) -> Chain:
    return model.chain(choose_device(device))
