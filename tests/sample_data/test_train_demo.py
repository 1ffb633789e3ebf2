import numpy as np

from nasoseg.recipe import load_recipe
from nasoseg.stages.chain import build_chain
from nasoseg.training import cache
from sample_data.generator import scenes
from sample_data.train_demo import subjects_for, write_phantom


def test_the_localiser_learns_each_structure_in_heads_and_dcnet_any_lesion_anywhere(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "_HEADS", 1)
    entry = write_phantom(tmp_path, 0)
    case, chain = cache.read_case(tmp_path, entry), build_chain(load_recipe("default"), "cpu", ("GTVp", "GTVn"))
    volumes_ml = np.array([entry.tumour_ml, dict(entry.others_ml)["GTVn"]])
    assert volumes_ml.all()
    coarse, fine = (subjects_for(name, chain.stages[name], [case], 2) for name in ("localiser", "dcnet"))
    assert len(fine) == len(coarse) + 2 and {one.present for one in coarse} == {(True,) * 3, (False, True, False)}
    for subject, voxel_ml, expected in ((coarse[0], 0.02, volumes_ml), (fine[0], 0.005, volumes_ml.sum())):
        np.testing.assert_allclose(subject.labels.sum((0, 2, 3)) / 255 * voxel_ml, expected, rtol=0.05)
