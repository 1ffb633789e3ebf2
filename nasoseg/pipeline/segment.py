"""Finding the tumour in one case with a trained model, or with the guide where the user points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from nasoseg.case import SEQUENCES, Case, WorkingImage
from nasoseg.devices import choose_device
from nasoseg.errors import UserError
from nasoseg.formats.cases import load_case
from nasoseg.formats.hints import Hints, read_hints, within_scan
from nasoseg.formats.sources import CaseSource
from nasoseg.grid import Box
from nasoseg.pipeline.align import Aligned, align_case
from nasoseg.pipeline.finding import Finding
from nasoseg.pipeline.flags import model_flags, review_flags
from nasoseg.pipeline.hinted import Refinement, check_hint, hint_flags, outline_hints
from nasoseg.pipeline.outline import outline
from nasoseg.pipeline.real_scans import real_scan_refusal
from nasoseg.pipeline.stopwatch import Stopwatch
from nasoseg.pipeline.working_image import working_grid, working_image
from nasoseg.stages.chain import Chain, build_chain
from nasoseg.store.catalogue import DEMO, find_model
from nasoseg.store.guide import guide_used
from nasoseg.store.model import Model
from nasoseg.store.result import ModelUsed, VoxelBox


@dataclass(frozen=True)
class SegmentOptions:
    """With no `model`, the guide draws in `hints` or `box`.

    With none of the three, phantoms get the demonstration model and real scans are refused.
    """

    model: Model | None = None
    refiner: str | None = None
    device: str = "auto"
    box: VoxelBox | None = None
    hints: Hints | None = None

    @property
    def is_pointed(self) -> bool:
        return bool(self.box or self.hints)


@dataclass(frozen=True, eq=False)
class ReadyCase:
    """A case read, aligned and resampled: all that comes before the networks. The guide needs no working image."""

    source: CaseSource
    case: Case
    model: Model | None
    aligned: Aligned
    image: WorkingImage | None
    hints: Sequence[Box]


def find_tumour(source: CaseSource, watch: Stopwatch, options: SegmentOptions) -> Finding:
    return run_model(make_ready(source, watch, options), watch, options)


def make_ready(source: CaseSource, watch: Stopwatch, options: SegmentOptions) -> ReadyCase:
    hints = read_hints(options.hints, source) if options.hints else []
    case = load_case(source)
    model = None if options.is_pointed and not options.model else _model_for(case, options.model)
    watch.lap("read")
    aligned = align_case(case, model.manifest.sequences if model else SEQUENCES)
    watch.lap("align")
    reference = case.scans[case.reference].volume.grid
    image = model and working_image(aligned.volumes, working_grid(reference, model.manifest.recipe.grid))
    watch.lap("resample")
    return ReadyCase(source, case, model, aligned, image, hints)


def run_model(ready: ReadyCase, watch: Stopwatch, options: SegmentOptions) -> Finding:
    model, image, scan = ready.model, ready.image, ready.case.scans[ready.case.reference]
    grid, used, refinement = scan.volume.grid, guide_used(), None
    box = options.box and within_scan(options.box.as_box(), grid, scan.where, "--box")
    if model and image:
        refinement = Refinement(_load_chain(model, options.device), model.refiner(options.refiner), image)
        used = ModelUsed(
            name=model.name,
            fingerprint=model.fingerprint,
            refiner=refinement.refiner,
            demonstration=model.manifest.demonstration,
        )
        watch.lap("load_model")
    if refinement and not ready.hints:
        drawn = outline(refinement.image, refinement.chain, refinement.refiner, grid, watch, box)
    else:
        hints, image_on = [box] if box else ready.hints, partial(working_image, ready.aligned.volumes)
        for hint in hints:
            check_hint(hint, grid, image_on, scan.where)
        drawn = outline_hints(hints, grid, image_on, refinement, confined=bool(box))
        watch.lap("refine")
    flags = (
        *(model_flags(image, drawn, model.manifest) if model and image else ()),
        *hint_flags(drawn, has_model=bool(model)),
        *review_flags(ready.source, ready.aligned, drawn),
    )
    return Finding(ready.case, ready.aligned, drawn, used, flags, is_semi_automatic=options.is_pointed)


def _model_for(case: Case, chosen: Model | None) -> Model:
    if not (chosen or case.is_phantom):
        raise real_scan_refusal(case.scans[case.reference].where)
    model = chosen or find_model(DEMO)
    if not set(case.scans) & set(model.manifest.sequences):
        known = ", ".join(model.manifest.sequences)
        raise UserError(case.name, f"has none of the model's sequences ({known}); add one, or use another --model.")
    return model


@lru_cache(maxsize=1)
def _load_chain(model: Model, device: str) -> Chain:
    chain = build_chain(model.manifest.recipe, choose_device(device))
    chain.load(model.folder)
    return chain
