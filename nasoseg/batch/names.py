"""A case and what earlier runs left: which output folder is its own, and whether the result there still holds."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nasoseg.case import Origin
from nasoseg.discovery.names import safe_name
from nasoseg.discovery.origin import Places, is_other_study, scans_digest, studies_in
from nasoseg.discovery.site import SiteRules
from nasoseg.discovery.sources import CaseSource, RefusedCase
from nasoseg.errors import UserError
from nasoseg.outputs.case_folder import is_made_from, withdraw
from nasoseg.outputs.result import read_result
from nasoseg.outputs.save import identifiers
from nasoseg.text import numbered


def with_patient_ids(sources: Sequence[CaseSource | RefusedCase], site: SiteRules) -> list[CaseSource | RefusedCase]:
    """Each PatientID goes before the case's name, if the site file asks for it and the name does not hold it yet."""

    def named(source: CaseSource | RefusedCase) -> CaseSource | RefusedCase:
        patient_id = identifiers(source, site).get("patient_id")
        if not patient_id or f"_{safe_name(patient_id)}_".casefold() in f"_{source.name}_".casefold():
            return source
        return replace(source, name=safe_name(f"{patient_id}_{source.name}"))

    return list(map(named, sources)) if site.patient_ids else list(sources)


def with_lasting_names(
    sources: Sequence[CaseSource | RefusedCase], places: Sequence[Places], output: Path
) -> list[CaseSource | RefusedCase]:
    """`sources` have names that are unique in this run; give them names that are so in `output`."""
    earlier = {folder.name: result.origin for folder in sorted(output.glob("[!.]*")) if (result := read_result(folder))}
    names = _former_names(sources, places, earlier)
    # Some file systems take "a" and "A" for one folder.
    spelling = {name.casefold(): name for name in earlier}
    taken = {name.casefold() for name in names.values()}
    wanted = {source.name.casefold() for source in sources}
    for index, source in enumerate(sources):
        for option in numbered(source.name):
            if index in names:
                break
            folded, name = option.casefold(), spelling.get(option.casefold(), option)
            is_free = folded not in taken and (option == source.name or folded not in wanted)
            if is_free and _may_follow(source, places[index], earlier.get(name, Origin())):
                names[index] = name
                taken.add(folded)
    return [_renamed(source, names[index], source.name.casefold() in spelling) for index, source in enumerate(sources)]


def withdraw_if_changed(source: CaseSource | RefusedCase, output: Path, work: Path, *, overwrite: bool) -> None:
    """`source` has its lasting name in `output`, and `work` comes from claiming that."""
    earlier = read_result(output / source.name)
    if earlier and earlier.status != "failed" and earlier.origin.scans and not is_made_from(earlier, source):
        withdraw(output / source.name, earlier, work, overwrite=overwrite)


def _former_names(
    sources: Sequence[CaseSource | RefusedCase], places: Sequence[Places], earlier: dict[str, Origin]
) -> dict[int, str]:
    """By the index of each case that has a volume in common with an earlier result."""
    holders = defaultdict(list)
    for name, origin in earlier.items():
        for place in origin.places:
            holders[place].append(name)
    claims = {
        (name != source.name, index, name)
        for index, source in enumerate(sources)
        for place in places[index].own
        for name in holders[place]
        if not is_other_study(places[index].all, earlier[name])
    }
    names: dict[int, str] = {}
    taken = set()
    for _, index, name in sorted(claims):
        if index not in names and name not in taken:
            names[index] = name
            taken.add(name)
    return names


def _may_follow(source: CaseSource | RefusedCase, places: Places, earlier: Origin) -> bool:
    """A folder is a case's if nobody owns it, if the case was exported again, or if it was moved unchanged."""
    if places.studies and studies_in(earlier.places):
        return not is_other_study(places.all, earlier)
    # Where a result names no study, its path does not show that other series are of the same patient.
    is_in_its_place = not places.around.isdisjoint(earlier.places) and not (places.studies and earlier.scans)
    if not earlier.places or is_in_its_place:
        return True
    with suppress(UserError):
        return isinstance(source, CaseSource) and scans_digest(source) == earlier.scans
    return False


def _renamed(source: CaseSource | RefusedCase, name: str, has_namesake: bool) -> CaseSource | RefusedCase:
    if isinstance(source, CaseSource) and has_namesake and name.casefold() != source.name.casefold():
        note = f"Another patient, study or input is also named {source.name}; check that this is the one you mean."
        source = replace(source, notes=(*source.notes, note))
    return replace(source, name=name)
