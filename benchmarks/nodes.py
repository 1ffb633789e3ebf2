"""Primary and nodes on unseen phantoms: python -m benchmarks.nodes MODEL [--count 30].

MODEL is trained on a cohort of sample_data.generator, with or without its GTVn files. Healthy phantoms are scored too.
"""

from statistics import fmean, median

import numpy as np
import typer

import nasoseg
from nasoseg.geometry.masks import dice
from sample_data.generator import Phantom
from sample_data.generator.varied import make_varied_phantom

_UNSEEN_STREAM, _HEALTHY = 3, 20


def outlined(model: nasoseg.Model, phantom: Phantom, refiner: str | None) -> nasoseg.Segmentation:
    scans = {name.lower(): scan.voxels.T for name, scan in phantom.scans.items()}
    case = nasoseg.Case.from_arrays(affine=phantom.label.grid.affine[:, [2, 1, 0, 3]], **scans)  # type: ignore[arg-type]
    return model.segment(case, refiner=refiner)


def main(model: str, count: int = 30, refiner: str | None = None) -> None:
    loaded, primaries, mistaken, nodal = nasoseg.load_model(model), [], 0, np.zeros(2)
    for number in range(count):
        phantom = make_varied_phantom((_UNSEEN_STREAM, number), lesion=True)
        assert phantom.nodes
        masks = {name: one.volume.voxels for name, one in outlined(loaded, phantom, refiner).structures.items()}
        primaries.append(dice(masks["GTVp"], phantom.label.voxels))
        mistaken += masks["GTVp"][phantom.nodes.voxels].sum() > masks["GTVp"][phantom.label.voxels].sum()
        if "GTVn" in masks:
            nodal += 2 * masks["GTVn"][phantom.nodes.voxels].sum(), masks["GTVn"].sum() + phantom.nodes.voxels.sum()
    print(f"GTVp: mean Dice {fmean(primaries):.3f}, median {median(primaries):.3f}; a node taken for it in {mistaken}")
    if nodal[1]:
        print(f"GTVn: aggregated Dice {nodal[0] / nodal[1]:.3f}")
    healthy = (make_varied_phantom((_UNSEEN_STREAM, count + number), lesion=False) for number in range(_HEALTHY))
    volumes_ml = [[one.volume_ml for one in outlined(loaded, head, refiner).structures.values()] for head in healthy]
    print(f"Of {_HEALTHY} healthy phantoms, {sum(not any(one) for one in volumes_ml)} get nothing")
    print("Targets: GTVp 0.85, GTVn 0.88, no node taken for the primary, and nothing in 19 healthy phantoms.")


if __name__ == "__main__":
    typer.run(main)
