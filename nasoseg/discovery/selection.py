"""Choosing one volume for each sequence of a case, by itself or as the user says."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nasoseg.case import REFERENCE_ORDER, SEQUENCES, SequenceName
from nasoseg.discovery.exams import Exam, is_archive
from nasoseg.discovery.names import (
    is_label_name,
    names_other_image,
    says_fat_suppression,
    sequence_in,
    sequence_named,
    sequence_of_file,
)
from nasoseg.discovery.ranking import DRAWBACKS, judge_stacks
from nasoseg.discovery.site import NO_RULE, SiteRules
from nasoseg.discovery.sources import (
    CaseSource,
    RefusedCase,
    SequenceChoice,
    Source,
    Verdict,
    check_one_patient,
    grid_of,
    option_of,
    short_name,
    where_is,
)
from nasoseg.discovery.weighting import plane_of
from nasoseg.errors import UserError
from nasoseg.grid import Grid
from nasoseg.io.dicom.stack import DAMAGED, ImageStack
from nasoseg.io.files import files_under, shown
from nasoseg.io.nifti import is_nifti
from nasoseg.text import listed

_MAX_SPARE_T1S = 2
_UNNAMED = "its name tells no sequence"
_WHOLE_SLAB_MM, _WHOLE_SLAB_SHARE = 70, 0.75

_SERIES_NUMBER = re.compile(r"(\d{1,12})(?:\.(\d{1,6}))?")
_LEAVE_OUT = "none"


def select(
    name: str, exam: Exam, choice: SequenceChoice, rules: SiteRules, *, is_alone: bool
) -> CaseSource | RefusedCase:
    choice = replace(choice, wanted=tuple(one for one in choice.wanted if one in (*choice.known, choice.reference)))
    stacks, problems = _stacks(exam)
    verdicts = _judge([*stacks, *exam.niftis], choice, rules)
    try:
        for sequence, text in choice.overrides.items():
            volumes = named_by(text, sequence, exam.folder, [verdict.source for verdict in verdicts], is_alone=is_alone)
            verdicts = _overridden(verdicts, sequence, volumes, choice)
        for sequence in choice.wanted:
            verdicts = _choose(verdicts, sequence, exam.folder)
        chosen = {one.sequence: one for one in verdicts if one.is_chosen and one.sequence}
        _check_no_series_is_lost(exam, stacks, choice)
        if not chosen:
            raise _nothing_usable(exam, verdicts, choice)
        _check_sound(verdicts, choice)
        way_out = "name one patient's scans" if choice.overrides else "give each patient a folder"
        doubts = check_one_patient([one.source for one in chosen.values()], way_out)
        reference = choice.reference or _default_reference(chosen)
        if reference not in chosen:
            problem = (
                f"has no {reference} to be the reference; name it with {option_of(reference)}, or drop `reference`."
            )
            raise UserError(shown(exam.folder), problem)
    except UserError as error:
        # With nothing readable, the damage is the cause, whatever the options ask for.
        return RefusedCase(name, problems[0] if problems and not verdicts else error, tuple(verdicts))
    named = {one.sequence for one in verdicts if one.is_named}
    unused = [one for one in SEQUENCES if one in named and one not in (*chosen, *choice.known)]
    return CaseSource(
        name,
        exam.folder,
        {sequence: chosen[sequence].source for sequence in SEQUENCES if sequence in chosen},
        reference,
        chosen["T2"].is_fat_suppressed if "T2" in chosen else None,
        exam.notes
        + doubts
        + _notes(chosen, rules)
        + _unread_notes(exam, verdicts, choice)
        + _left_out_slices(chosen, stacks)
        + tuple(f"{option_of(one)} was not used: the model does not know {one}." for one in unused),
        tuple(verdicts),
        _spare_t1s(verdicts, choice),
        exam.registrations,
    )


def _stacks(exam: Exam) -> tuple[tuple[ImageStack, ...], tuple[UserError, ...]]:
    if not exam.headers:
        return (), ()
    from nasoseg.io.dicom.folder import problems_in, stacks_in  # pydicom is slow to import

    return stacks_in(exam.headers), problems_in(exam.headers)


def _judge(sources: Sequence[Source], choice: SequenceChoice, rules: SiteRules) -> list[Verdict]:
    stacks = [source for source in sources if isinstance(source, ImageStack)]
    files = [source for source in sources if isinstance(source, Path)]
    return judge_stacks(stacks, rules, choice.fat_suppressed_t2) + [_judge_file(file, rules) for file in files]


def _judge_file(file: Path, rules: SiteRules) -> Verdict:
    if rule := rules.matching([file.name]):
        sequence, reason = rule.sequence, rule.reason
    else:
        sequence = sequence_of_file(file)
        reason = "by its name" if sequence else _UNNAMED
    rank = (rule.preference if rule else NO_RULE,)
    return Verdict(file, sequence, reason, is_fat_suppressed=says_fat_suppression(file.name) or None, rank=rank)


def _overridden(
    verdicts: list[Verdict], sequence: SequenceName, named: list[Source], choice: SequenceChoice
) -> list[Verdict]:
    """Only what the option names remains a candidate for `sequence`."""
    option = option_of(sequence)
    known = [verdict.source for verdict in verdicts]
    verdicts = verdicts + _judge([source for source in named if source not in known], choice, SiteRules())
    among = [verdict for verdict in verdicts if verdict.source in named]
    # A series or a folder may hold several volumes, of which the user means the one that fits.
    fitting = (
        [verdict for verdict in among if verdict.sequence == sequence]
        or [verdict for verdict in among if verdict.sequence]
        or among
    )
    result = []
    for verdict in verdicts:
        if verdict in fitting:
            if verdict.is_named:
                raise UserError(
                    short_name(verdict.source), f"is {verdict.reason} and by {option}; give it to one only."
                )
            verdict = replace(
                verdict, sequence=sequence, reason=f"named by {option}", warning="", conflict="", is_named=True
            )
        elif verdict.sequence == sequence:
            verdict = replace(verdict, sequence=None, reason=f"set aside by {option}")
        result.append(verdict)
    return result


def _choose(verdicts: list[Verdict], sequence: SequenceName, folder: Path) -> list[Verdict]:
    candidates = [verdict for verdict in verdicts if verdict.sequence == sequence]
    if not candidates:
        return verdicts
    best = min(candidates, key=lambda verdict: verdict.rank)
    rivals = [one for one in candidates if one.rank == best.rank and not _is_copy(one.source, best.source)]
    if rivals:
        labels = _option_values([verdict.source for verdict in (best, *rivals)], folder)
        kind = "files" if isinstance(best.source, Path) else "series"
        raise UserError(
            shown(folder),
            f"{len(labels)} {kind} could equally be {sequence} ({listed(labels)}); "
            f"choose one with {option_of(sequence)} {shlex.quote(labels[0])}, or with `rules` for a batch"
            + ("." if isinstance(best.source, ImageStack) else "; each patient needs a folder."),
        )

    def settled(verdict: Verdict) -> Verdict:
        if verdict is best:
            return replace(verdict, is_chosen=True)
        places = zip(DRAWBACKS, verdict.rank, best.rank, strict=False)
        drawback = next((drawback for drawback, own, winning in places if own != winning), "a copy")
        return replace(verdict, reason=f"{verdict.reason}; passed over for {short_name(best.source)}: {drawback}")

    return [settled(verdict) if verdict.sequence == sequence else verdict for verdict in verdicts]


def _option_values(sources: list[Source], folder: Path) -> list[str]:
    """What names each source after `t1`: its series number or, if that is shared, a file."""
    labels = list(map(short_name, sources))
    if len(set(labels)) == len(labels) and isinstance(sources[0], ImageStack):
        return labels
    files = (source if isinstance(source, Path) else source.planes[0].path for source in sources)
    return [str(file.relative_to(folder) if file.is_relative_to(folder) else file) for file in files]


def _is_copy(one: Source, other: Source) -> bool:
    """A second export may have new UIDs, but not a new number, time or place."""
    if isinstance(one, Path) or isinstance(other, Path) or one is other:
        return one == other
    return (
        bool(one.acquisition.time_s)
        and (one.short_name, one.description, one.acquisition)
        == (other.short_name, other.description, other.acquisition)
        and one.grid.coincides_with(other.grid)
    )


def _check_sound(verdicts: list[Verdict], choice: SequenceChoice) -> None:
    """A damaged or contradictory series fails the case; the next best is never taken in its place."""
    is_open = {"T1", "T1CE"}.intersection(choice.wanted).difference(choice.overrides)
    taken = {verdict.sequence for verdict in verdicts if verdict.is_chosen}
    for verdict in verdicts:
        source = verdict.source
        if verdict.is_chosen and isinstance(source, ImageStack) and source.fault:
            raise source.fault
        if verdict.conflict and verdict.sequence and (verdict.is_chosen or is_open - taken):
            label = short_name(source)
            way_out = f"say which with `t1` {label} or `t1ce` {label}, or with `rules` for a batch"
            raise UserError(where_is(source), f"{verdict.conflict}; {way_out}.")


def _default_reference(chosen: dict[SequenceName, Verdict]) -> SequenceName:
    """The first in REFERENCE_ORDER that is not a thin part of what another covers, which would cut the contour off."""
    order = [sequence for sequence in REFERENCE_ORDER if sequence in chosen]
    try:
        grids = [grid_of(chosen[sequence].source) for sequence in order] if len(order) > 1 else []
    except UserError:  # reading the scan will say what is wrong
        return order[0]
    for sequence, grid in zip(order, grids, strict=False):
        alike = [other.extent_mm.min() for other in grids if _thin_way(other) == _thin_way(grid)]
        if grid.extent_mm.min() >= min(_WHOLE_SLAB_MM, _WHOLE_SLAB_SHARE * max(alike)):
            return sequence
    return order[0]


def _thin_way(grid: Grid) -> int:
    return int(abs(grid.affine[:3, grid.extent_mm.argmin()]).argmax())


def _spare_t1s(verdicts: list[Verdict], choice: SequenceChoice) -> tuple[Source, ...]:
    """Where only one of T1 and T1CE is chosen, the other series that were acquired like it."""
    t1s = [verdict for verdict in verdicts if verdict.sequence in ("T1", "T1CE")]
    chosen = [verdict for verdict in t1s if verdict.is_chosen]
    if len(chosen) != 1 or chosen[0].is_settled or not {"T1", "T1CE"}.isdisjoint(choice.overrides):
        return ()
    own = chosen[0].source

    def is_alike(other: Source) -> bool:
        if isinstance(own, Path) or isinstance(other, Path):
            return isinstance(own, Path) and isinstance(other, Path)
        kinds = {(plane_of(one.grid), "GR" in one.acquisition.technique) for one in (own, other)}
        return len(kinds) == 1 and other.series_uid != own.series_uid and not other.fault

    if chosen[0].sequence == "T1" and any(verdict.sequence == "T1CE" for verdict in t1s):
        return ()
    spare = (one.source for one in sorted(t1s, key=lambda one: one.rank) if not one.is_chosen and is_alike(one.source))
    return tuple(spare)[:_MAX_SPARE_T1S]


def _check_no_series_is_lost(exam: Exam, stacks: Sequence[ImageStack], choice: SequenceChoice) -> None:
    """A multi-frame file that is cut inside its header takes its whole series with it."""
    studies, series = {stack.study_uid for stack in stacks}, {stack.series_uid for stack in stacks}
    open_sequences = [sequence for sequence in choice.wanted if sequence not in choice.overrides]
    for file in exam.headers:
        if file.problem == DAMAGED and file.modality == "MR" and file.study_uid in studies:
            sequence = sequence_named(file.path.parent.name) or sequence_in(file.description)
            may_be_wanted = sequence in open_sequences if sequence or file.description else bool(open_sequences)
            if file.series_uid and file.series_uid not in series and may_be_wanted:
                raise UserError(shown(file.path), file.problem)


def _nothing_usable(exam: Exam, verdicts: list[Verdict], choice: SequenceChoice) -> UserError:
    for stack in (verdict.source for verdict in verdicts):
        if isinstance(stack, ImageStack) and stack.modality == "MR" and stack.fault:
            return stack.fault
    found = [f"{short_name(verdict.source)}: {verdict.sequence or verdict.reason}" for verdict in verdicts]
    options = listed([option_of(sequence) for sequence in choice.wanted], "or")
    unread = [file for file in exam.unread if not is_nifti(file)]
    way_out = f"name it with {options}"
    if unread:
        way_out = f"{_way_to_read(unread, choice.wanted)} {listed([file.name for file in unread])}"
    return UserError(
        shown(exam.folder),
        f"has no usable {listed(choice.wanted, 'or')} MR {'image' if exam.niftis else 'series'}"
        + (f" [{listed(found)}]" if found else "")
        + f"; if one is there, {way_out}"
        + ("." if len(choice.known) == len(SEQUENCES) else ", or use a `model` that knows other sequences."),
    )


def _notes(chosen: dict[SequenceName, Verdict], rules: SiteRules) -> tuple[str, ...]:
    notes = [verdict.warning for verdict in chosen.values() if verdict.warning]
    stacks = {sequence: one.source for sequence, one in chosen.items() if isinstance(one.source, ImageStack)}
    for sequence, stack in stacks.items():
        if stack.irregularity:
            notes.append(f"{sequence} has {stack.irregularity}, and was resampled to the true positions.")
        if stack.own_uid:
            notes.append(f"Each file has a {stack.own_uid} of its own, so a planning system may refuse the contours.")
    for sequence, verdict in chosen.items():
        has_rule = any(rule.sequence == sequence for rule in rules.rules)
        if has_rule and verdict.rank[0] == NO_RULE and not verdict.is_named:
            notes.append(f"No site rule for {sequence} matched, so it was chosen automatically.")
    if len({stack.study_uid for stack in stacks.values() if stack.patient}) > 1:
        notes.append("The sequences come from different studies, so the tumour may have changed between them.")
    return tuple(dict.fromkeys(notes))


def _unread_notes(exam: Exam, verdicts: list[Verdict], choice: SequenceChoice) -> tuple[str, ...]:
    chosen = {verdict.sequence for verdict in verdicts if verdict.is_chosen}
    missing = [sequence for sequence in choice.wanted if sequence not in chosen and sequence not in choice.overrides]
    used = [verdict.source for verdict in verdicts if verdict.is_chosen]
    unnamed = [
        one.source
        for one in verdicts
        if isinstance(one.source, Path) and one.reason == _UNNAMED and not names_other_image(one.source.name)
    ]
    files = [
        file for file in (*exam.unread, *unnamed) if file not in used and sequence_in(file.name) in (*missing, None)
    ]
    if not (missing and files):
        return ()
    names = listed([file.name for file in files], "or")
    return (f"No {listed(missing, 'or')} was found; if {names} holds one, {_way_to_read(files, missing)} it.",)


def _way_to_read(files: Sequence[Path], sequences: Sequence[SequenceName]) -> str:
    options = listed([option_of(sequence) for sequence in sequences], "or")
    ways = (f"point {options} at" if is_nifti(file) else "unpack" if is_archive(file) else "convert" for file in files)
    return listed(list(dict.fromkeys(ways)), "or")


def _left_out_slices(chosen: dict[SequenceName, Verdict], stacks: Sequence[ImageStack]) -> tuple[str, ...]:
    """Echoes and phases repeat a volume's slices. Another count means that the series came apart."""
    return tuple(
        f"{sequence} lacks {len(other.planes)} of its series' slices ({other.short_name}), "
        "of another tilt, size or type."
        for sequence, verdict in chosen.items()
        if isinstance(own := verdict.source, ImageStack)
        for other in stacks
        if own.part
        and (other.series_uid, other.series_number) == (own.series_uid, own.series_number)
        and plane_of(other.grid) == plane_of(own.grid)
        and len(other.planes) != len(own.planes)
    )


def is_path(text: str) -> bool:
    return text.lower() != _LEAVE_OUT and not _SERIES_NUMBER.fullmatch(text)


def check_for_several_cases(overrides: Mapping[SequenceName, str], folders: Sequence[Path]) -> None:
    """With several cases a path must lead into each case's own folder, or all would get the same image."""
    for sequence, text in overrides.items():
        path = Path(text).expanduser()
        holders = [folder for folder in folders if (folder / path).exists()]
        is_inside = not path.is_absolute() and ".." not in path.parts and len(set(holders)) == len(holders) > 0
        if is_path(text) and not is_inside:
            raise UserError(
                f"{option_of(sequence)} {text}",
                f"cannot serve {len(folders)} cases; give a series number or a name within each patient's folder, "
                "use `rules`, or run one case at a time.",
            )


def named_by(
    text: str, sequence: SequenceName, folder: Path, sources: Sequence[Source], *, is_alone: bool
) -> list[Source]:
    """The MR volumes that `text` names. A path is looked for in `folder` and, for a case alone, as it stands."""
    if text.lower() == _LEAVE_OUT:
        return []
    option = f"{option_of(sequence)} {text}"
    stacks = [source for source in sources if isinstance(source, ImageStack) and source.modality == "MR"]
    if number := _SERIES_NUMBER.fullmatch(text):
        numbered: list[Source] = [
            stack
            for stack in stacks
            if (stack.series_number or 0) == int(number[1]) and (not number[2] or stack.part == int(number[2]))
        ]
        if numbered:
            return numbered
    places = [Path(text).expanduser()] * (is_alone and not number) + [folder / text]
    path = next((place for place in places if place.exists()), None)
    if path is None:
        raise UserError(shown(folder), f"{option} names no MR series, file or folder; `nasoseg inspect` lists them.")
    found = _volumes_at(path, sources)
    if not found:
        raise UserError(shown(path), f"holds no MR series or NIfTI image; check {option}.")
    return found


def _volumes_at(path: Path, known: Sequence[Source]) -> list[Source]:
    place = path.resolve() if path.is_dir() else path.parent.resolve() / path.name

    def is_there(source: Source) -> bool:
        files = [source] if isinstance(source, Path) else [plane.path for plane in source.planes]
        is_mr = isinstance(source, Path) or source.modality == "MR"
        return is_mr and any((file.parent.resolve() / file.name).is_relative_to(place) for file in files)

    if found := list(filter(is_there, known)):
        return found
    if path.is_file() and is_nifti(path):
        return [path]
    from nasoseg.io.dicom.folder import discover  # pydicom is slow to import

    # One slice stands for its series.
    found = list(filter(is_there, discover(path if path.is_dir() else path.parent).stacks))
    return found or [file for file in files_under(path) if is_nifti(file) and not is_label_name(file.name)]
