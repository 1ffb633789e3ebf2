import numpy as np
import pydicom
import pytest

from benchmarks.node_rig import head, write_study
from nasoseg.errors import UserError
from nasoseg.grid import Grid, Volume
from nasoseg.io.dicom.folder import discover
from nasoseg.node.planning import find_planning_ct
from nasoseg.node.settings import NodeSettings
from sample_data.generator.dicom import series_header, uid_from, write_series
from tests.support.planning_ct import write_registration

MR_FRAME = uid_from("MR")


@pytest.fixture
def match(open_inbox, tmp_path):
    """The number of the series that is chosen, after all that was written under tmp_path/sent has come in."""

    def matched(mr=None, **settings):
        inbox = open_inbox()
        files = write_study(tmp_path / "mr", head(1), "001", MR_FRAME, **mr or {})[:2]
        for path in (*files, *tmp_path.glob("sent/**/*.dcm")):
            inbox.add(path.read_bytes())
        (scans,) = tmp_path.glob("received/*/*/MR")
        found = find_planning_ct(discover(scans).stacks[0], scans.parents[1], NodeSettings(**settings))
        return found and found.stack.series_number

    return matched


def write_ct(tmp_path, number, slices=2, **changes):
    header = series_header("001", uid_from(number), number, f"Neck {number}")
    header.SOPClassUID, header.Modality = pydicom.uid.CTImageStorage, "CT"
    header.update(changes)
    shape = slices, 4, 4
    write_series(tmp_path / f"sent/{number}", Volume(np.ones(shape, np.int16), Grid(shape, np.eye(4))), header)
    return header


@pytest.mark.parametrize(
    ("mr", "ct", "why"),
    [
        ({}, {"PatientName": "OTHER^PERSON"}, "another name"),
        ({"PatientBirthDate": "19600101"}, {"PatientName": "OTHER", "PatientBirthDate": "19600101"}, "another name"),
        ({"PatientBirthDate": "19600304"}, {"PatientBirthDate": "19710506"}, "another birth date"),
        ({"PatientSex": "F"}, {"PatientSex": "M"}, "another sex"),
        ({"IssuerOfPatientID": "NORTH"}, {"IssuerOfPatientID": "SOUTH"}, "another issuer"),
        ({}, {"StudyDate": "20230101"}, "365 days from the MR"),
    ],
)
def test_a_ct_under_the_same_id_is_refused_if_anything_speaks_against_it(match, tmp_path, mr, ct, why):
    write_ct(tmp_path, 2, **ct)
    with pytest.raises(UserError, match=why):
        match(mr)


@pytest.mark.parametrize(("mr_id", "ct_id"), [("A1", "A2"), ("", ""), ("ANONYMOUS", "ANONYMOUS")])
def test_a_ct_is_never_matched_without_the_patient_id(match, tmp_path, mr_id, ct_id):
    write_ct(tmp_path, 2, PatientID=ct_id)
    assert match({"PatientID": mr_id}) is None


def test_a_birth_date_vouches_for_another_spelling_and_a_localiser_is_no_rival(match, tmp_path):
    write_ct(tmp_path, 2, PatientName="FANTOM", PatientBirthDate="19600304")
    write_ct(tmp_path, 1, slices=1)
    assert match({"PatientBirthDate": "19600304"}) == 2


def test_equal_cts_need_a_rule_and_then_the_evidence_decides_in_order(match, tmp_path):
    registered, drawn_on = write_ct(tmp_path, 2), write_ct(tmp_path, 3)
    with pytest.raises(UserError, match="could equally be"):
        match()
    assert match(planning_ct=["neck 3"]) == 3 and match(planning_ct=[]) is None

    write_ct(tmp_path, 4, StudyDate="20240108")
    assert match() == 4

    structure_set = pydicom.dcmread(tmp_path / "sent/3/IM0001.dcm")
    structure_set.SOPClassUID, item = pydicom.uid.RTStructureSetStorage, structure_set
    for keyword in ("ReferencedFrameOfReference", "RTReferencedStudy", "RTReferencedSeries"):
        setattr(item, f"{keyword}Sequence", [item := pydicom.Dataset()])
    item.SeriesInstanceUID = drawn_on.SeriesInstanceUID
    structure_set.save_as(tmp_path / "sent/set.dcm")
    assert match() == 3

    path = write_registration(tmp_path / "sent/reg.dcm", registered.FrameOfReferenceUID, {MR_FRAME: [np.eye(4)]})
    assert match() == 2

    our_own = pydicom.dcmread(path)
    our_own.Manufacturer = "nasoseg"
    our_own.save_as(path)
    assert match() == 3
