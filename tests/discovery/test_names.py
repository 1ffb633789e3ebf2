import pytest

from nasoseg.discovery.names import is_label_name, says_contrast, sequence_in, sequence_named

SPELLINGS = {
    "T1": "T1|t1w|T1WI|case7_t1|BraTS-GLI-00001-000-t1n|sub-01_T1w|t1_pre|T1_precontrast|AxT1|t1_cor|T1 FLAIR|T1_masked"
    "|sT1W_3D_TFE|MPRAGE|t1_non-contrast|T1 post-op|T1_post-CCRT|T1 post IC|T1注药前|T1未强化|T1 C-|\uff34\uff11",
    "T2": "T2|t2w|T2WI|case7_t2w|pt1_t2|T2_FS|t2fs|case1t2|STIR|eT2W_TSE|T2 weighted|patient1_T2|T2WI压脂",
    "T1CE": "T1CE|t1c|T1C|CE-T1WI|ceT1|cT1|T1_CE|T1+C|T1 C+|T1WI+C|t1gd|T1-Gd|T1post|t1_contrast|T1wCE|t1_fs_ce|T1FSC"
    "|sub-01_ce-gd_T1w|Ax T1 TSE +C pre-CCRT|T1强化|T1注药后|post_t1_fs|T1 Gd pre|"
    "T1增强|case7_t1ce",
    None: "flair|t2_flair|BraTS-GLI-00001-000-t2f|T2star|T1map|ADC|image|patient1|test2|T12|t1_t2|CT|probability",
}


@pytest.mark.parametrize(("name", "sequence"), [(n, s) for s, names in SPELLINGS.items() for n in names.split("|")])
def test_usual_spellings_tell_the_sequence(name, sequence):
    assert sequence_in(f"{name}.nii.gz") == sequence
    assert not is_label_name(f"{name}.nii.gz")


@pytest.mark.parametrize("name", ["label", "seg", "Mask", "GTV", "GTVp", "case7_seg", "ROI-CE-T1", "T2_mask", "tumour"])
def test_usual_spellings_tell_a_label(name):
    assert is_label_name(f"{name}.nii")


def test_a_labels_name_tells_the_sequence_it_was_drawn_on():
    assert [sequence_in(f"ROI-{name}.nii") for name in ("T1", "T2", "CE-T1")] == ["T1", "T2", "T1CE"]


def test_only_a_bare_spelling_names_a_folder_after_a_sequence():
    assert list(map(sequence_named, ["CE-T1WI", "T1+C", "T2WI", "t2_tse_tra", "no_t1"])) == [
        "T1CE",
        "T1CE",
        "T2",
        None,
        None,
    ]


@pytest.mark.parametrize("name", ["T1 C-spine", "t1 presat", "T1 cor", "t1_space"])
def test_lookalikes_say_nothing_of_contrast(name):
    assert says_contrast(name) is None
