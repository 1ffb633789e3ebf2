from tests.support.cohorts import nifti_case


def test_prepare_says_how_many_patients_it_found_and_which_labels_it_used(nasoseg, tmp_path):
    for folder in ("MR001/20190512", "MR001/20200101", "MR002"):
        nifti_case(tmp_path / "npc" / folder)
    nifti_case(tmp_path / "npc/MR002", name="T2_ROI1.nii.gz")
    (tmp_path / "cache-contact-sheet.png").write_text("mine")
    outcome = nasoseg("prepare", tmp_path / "npc", "-o", tmp_path / "cache")
    assert outcome.status == 0 and "3 of 3 cases are ready, of 2 patients" in outcome.err
    assert "one patient: MR001_20190512, MR001_20200101" in outcome.err
    assert "MR002: 0.9 ml from label.nii.gz; not used: T2_ROI1.nii.gz" in outcome.err
    assert "cache-contact-sheet-2.png" in outcome.err and (tmp_path / "cache-contact-sheet.png").read_text() == "mine"
