"""Time `segment` on one case, as a whole process, beside other programs on the same files.

    python -m benchmarks.segment_speed CASE [--model MODEL] [--peer NAME COMMAND]...

Each of the model's refiners runs five times, and each peer's command once.
"""

import argparse
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import cost_of, markdown_table, median_cost
from nasoseg.inference.model import load_model

TARGETS = "under 1 GB; CODL at most 2 times DCNet; nnU-Net 2d at least 40 times, 3d_fullres at least 100 times"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--model", default="demo")
    parser.add_argument("--peer", nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"))
    arguments = parser.parse_args()
    with TemporaryDirectory() as output:
        segment = ("segment", arguments.case, "-o", output, "--model", arguments.model, "--overwrite")
        costs = {
            f"nasoseg, {refiner}": median_cost(5, *segment, "--refiner", refiner)
            for refiner in load_model(arguments.model).manifest.stages
            if refiner != "localiser"
        }
    costs |= {name: cost_of(shlex.split(command)) for name, command in arguments.peer}
    first_s = next(iter(costs.values())).seconds
    rows = [(name, cost, f"{cost.seconds / first_s:.1f}") for name, cost in costs.items()]
    print(markdown_table(("Program", "Time, peak memory", "Times as long"), rows))
    print(f"Targets at clinical size: {TARGETS}.")


if __name__ == "__main__":
    main()
