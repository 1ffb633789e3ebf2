from nasoseg.grid import Volume
from nasoseg.inference.model import learn_appearance, unusual_sequences
from nasoseg.inference.preprocess import working_grid, working_image
from nasoseg.recipe import GridRecipe
from sample_data.generator import make_phantom


def image(seed, flattened=False):
    scans = dict(make_phantom(seed, shape=(8, 80, 68)).scans)
    if flattened:
        scans["T1"] = Volume(scans["T1"].voxels > scans["T1"].voxels.mean(), scans["T1"].grid)
    return working_image(scans, working_grid(scans["T1"].grid, GridRecipe(pixel_mm=2, slice_mm=5, thinnest_slice_mm=1)))


def test_only_the_sequence_unlike_the_training_scans_is_named():
    usual = learn_appearance(map(image, range(10)))
    assert unusual_sequences(image(20), usual) == []
    assert unusual_sequences(image(20, flattened=True), usual) == ["T1"]
