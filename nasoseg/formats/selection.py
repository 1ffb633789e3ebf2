"""Choosing one volume for each sequence of a case."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nasoseg.case import REFERENCE_ORDER, SEQUENCES, SequenceName
from nasoseg.errors import UserError
from nasoseg.formats.archives import shown
from nasoseg.formats.dicom.file_header import DAMAGED
from nasoseg.formats.dicom.ranking import DRAWBACKS, judge_stacks
from nasoseg.formats.dicom.stack import ImageStack
from nasoseg.formats.dicom.weighting import plane_of
from nasoseg.formats.exams import Exam
from nasoseg.formats.names import plain, says_fat_suppression, sequence_in, sequence_named, sequence_of_file
from nasoseg.formats.overrides import named_by
from nasoseg.formats.site_rules import NO_RULE, SiteRules
from nasoseg.formats.sources import CaseSource, RefusedCase, SequenceChoice, Source, Verdict, label_of, option_of

_PATIENT_IN_NAME = re.compile(r"\b(?:case|patient|pat|pt|p|sub|subject|npc) ?0*(\d+)")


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
        _check_sound(list(chosen.values()), exam.folder)
        reference = choice.reference or next(sequence for sequence in REFERENCE_ORDER if sequence in chosen)
        if reference not in chosen:
            problem = (
                f"has no {reference} to be the reference; name it with {option_of(reference)}, or drop --reference."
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
        + _notes(chosen, rules)
        + _zip_notes(exam, chosen, choice)
        + _left_out_slices(chosen, stacks)
        + tuple(f"{option_of(one)} was not used: the model does not know {one}." for one in unused),
        tuple(verdicts),
    )


def _stacks(exam: Exam) -> tuple[tuple[ImageStack, ...], tuple[UserError, ...]]:
    if not exam.headers:
        return (), ()
    from nasoseg.formats.dicom.discovery import problems_in, stacks_in  # pydicom is slow to import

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
        reason = "by its name" if sequence else "its name tells no sequence"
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
                raise UserError(label_of(verdict.source), f"is {verdict.reason} and by {option}; give it to one only.")
            verdict = replace(verdict, sequence=sequence, reason=f"named by {option}", warning="", is_named=True)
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
            f"{len(labels)} {kind} could equally be {sequence} ({_listed(labels)}); "
            f"choose one with {option_of(sequence)} {shlex.quote(labels[0])}, or with --rules for a batch"
            + ("." if isinstance(best.source, ImageStack) else "; each patient needs a folder."),
        )

    def settled(verdict: Verdict) -> Verdict:
        if verdict is best:
            return replace(verdict, is_chosen=True)
        places = zip(DRAWBACKS, verdict.rank, best.rank, strict=False)
        drawback = next((drawback for drawback, own, winning in places if own != winning), "a copy")
        return replace(verdict, reason=f"{verdict.reason}; passed over for {label_of(best.source)}: {drawback}")

    return [settled(verdict) if verdict.sequence == sequence else verdict for verdict in verdicts]


def _option_values(sources: list[Source], folder: Path) -> list[str]:
    """What names each source after --t1: its series number or, if that is shared, a file."""
    labels = list(map(label_of, sources))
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
        and (one.label, one.description, one.acquisition) == (other.label, other.description, other.acquisition)
        and one.grid.coincides_with(other.grid)
    )


def _check_sound(chosen: list[Verdict], folder: Path) -> None:
    """A damaged series fails the case; the next best is never taken in its place."""
    for verdict in chosen:
        if isinstance(verdict.source, ImageStack) and verdict.source.fault:
            raise verdict.source.fault
    files = [one.source for one in chosen if isinstance(one.source, Path) and not one.is_named]
    if len({match[1] for file in files if (match := _PATIENT_IN_NAME.search(plain(file.name)))}) > 1:
        names = _listed([file.name for file in files])
        raise UserError(shown(folder), f"{names} seem to be of different patients; give each patient a folder.")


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
    found = [f"{label_of(verdict.source)}: {verdict.sequence or verdict.reason}" for verdict in verdicts]
    options = _listed([option_of(sequence) for sequence in choice.wanted], "or")
    zips = [file.name for file in exam.zips]
    way_out = f"unpack {_listed(zips)}" if zips else f"name it with {options}"
    return UserError(
        shown(exam.folder),
        f"has no usable {_listed(choice.wanted, 'or')} MR {'image' if exam.niftis else 'series'}"
        + (f" [{_listed(found)}]" if found else "")
        + f"; if one is there, {way_out}"
        + ("." if len(choice.known) == len(SEQUENCES) else ", or use a --model that knows other sequences."),
    )


def _notes(chosen: dict[SequenceName, Verdict], rules: SiteRules) -> tuple[str, ...]:
    notes = [verdict.warning for verdict in chosen.values() if verdict.warning]
    stacks = {sequence: one.source for sequence, one in chosen.items() if isinstance(one.source, ImageStack)}
    for sequence, stack in stacks.items():
        if stack.irregularity:
            notes.append(f"{sequence} has {stack.irregularity}, and was resampled to the true positions.")
    for sequence, verdict in chosen.items():
        has_rule = any(rule.sequence == sequence for rule in rules.rules)
        if has_rule and verdict.rank[0] == NO_RULE and not verdict.is_named:
            notes.append(f"No site rule for {sequence} matched, so it was chosen automatically.")
    if len({stack.patient for stack in stacks.values()} - {""}) > 1:
        notes.append("The sequences have different patient IDs.")
    return tuple(dict.fromkeys(notes))


def _zip_notes(exam: Exam, chosen: dict[SequenceName, Verdict], choice: SequenceChoice) -> tuple[str, ...]:
    missing = [sequence for sequence in choice.wanted if sequence not in chosen and sequence not in choice.overrides]
    if not (missing and exam.zips):
        return ()
    zips = _listed([file.name for file in exam.zips], "or")
    return (f"No {_listed(missing, 'or')} was found; if {zips} holds one, unpack it.",)


def _left_out_slices(chosen: dict[SequenceName, Verdict], stacks: Sequence[ImageStack]) -> tuple[str, ...]:
    """Echoes and phases repeat a volume's slices. Another count means that the series came apart."""
    return tuple(
        f"{sequence} lacks {len(other.planes)} of its series' slices ({other.label}), of another tilt, size or type."
        for sequence, verdict in chosen.items()
        if isinstance(own := verdict.source, ImageStack)
        for other in stacks
        if own.part
        and (other.series_uid, other.series_number) == (own.series_uid, own.series_number)
        and plane_of(other.grid) == plane_of(own.grid)
        and len(other.planes) != len(own.planes)
    )


def _listed(items: Sequence[str], conjunction: str = "and") -> str:
    if len(items) > 6:
        items = [*items[:5], f"{len(items) - 5} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
