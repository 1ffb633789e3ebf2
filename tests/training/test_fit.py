from hypothesis import given
from hypothesis import strategies as st

from nasoseg.training.cache import CacheEntry
from nasoseg.training.fit import held_out_patients


def entries(patients, with_tumour):
    shared = {
        "sequences": ("T2",),
        "spacing_mm": (5, 1, 1),
        "is_phantom": True,
        "fat_suppressed_t2": None,
        "checksum": 0,
    }
    return [
        CacheEntry(number=number, patient=patient, tumour_ml=float(patient in with_tumour), **shared)
        for number, patient in enumerate(patients)
    ]


@given(st.integers(0, 999))
def test_the_share_counts_patients_and_the_only_tumour_stays_in_training(seed):
    held_out = held_out_patients(entries([0] * 20 + list(range(8)), {5}), 0.5, seed)
    assert len(held_out) == 4 and 5 not in held_out


def test_a_tiny_cohort_is_all_trained_on():
    assert held_out_patients(entries(range(3), {0, 1, 2}), 0.25, 0) == set()
