"""Time every command as a whole process, from NIfTI and from DICOM, on generated patients of three sizes.

    python -m benchmarks.every_command [--size SIZE]... [--repeats N]

This imports nothing heavy, since Linux counts a parent's memory towards its children's peak.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import Cost, markdown_table, median_cost

SIZES = {"small": (18, 160, 136), "clinical": (36, 512, 512), "tenfold": (90, 1024, 1024)}
KINDS = ("NIfTI", "DICOM")
PATIENTS, TRAINING_PATIENTS, TRAINING_S = 4, 6, 3

Arguments = tuple[object, ...]


def on_scans(inputs: Path, kind: str, work: Path) -> dict[str, Arguments]:
    """In an order in which each finds what it needs."""
    cohort, case = inputs / kind, inputs / kind / "0"

    def to(name: str) -> Arguments:
        return "-o", work / name, "--overwrite"

    commands: dict[str, Arguments] = {
        "`inspect`": ("inspect", case),
        "`segment`": ("segment", case, *to("one")),
        "`segment --refiner codl`": ("segment", case, "--refiner", "codl", *to("one")),
        "`segment --hint`": ("segment", case, "--hint", inputs / "drawn.nii.gz", "--model", "guide", *to("hinted")),
        f"`segment`, {PATIENTS} patients": ("segment", cohort, *to("all")),
        "`preview`, PNG": ("preview", case, *to("preview.png")),
        "`preview`, HTML": ("preview", case, *to("preview.html")),
        "`complete`": ("complete", case, "--drawn", inputs / "drawn.nii.gz", *to("completed")),
        f"`evaluate`, {PATIENTS} patients": ("evaluate", work / "all", cohort),
        f"`prepare`, {PATIENTS} patients": ("prepare", cohort, *to("cache")),
    }
    if kind == "DICOM":
        export = ("export", work / "one/0/mask.nii.gz", "--series", case)
        commands["`export`, RTSTRUCT"] = (*export, *to("rtstruct.dcm"))
        commands["`export`, SEG"] = (*export, "--format", "seg", *to("seg.dcm"))
        commands["`convert`"] = ("convert", case, *to("converted"))
    return commands


def of_any_size(cohort: Path, work: Path) -> dict[str, Arguments]:
    """Training works on the prepared grid, so the scans' size and format show in `prepare` alone."""
    budget = ("--minutes", TRAINING_S / 60, "--overwrite")
    return {
        "`--help`": ("--help",),
        "`models`": ("models",),
        f"`train` for {TRAINING_S} s, {TRAINING_PATIENTS} patients": ("train", cohort, "-o", work / "model", *budget),
        f"`crossval`, 2 folds of {TRAINING_S} s": ("crossval", cohort, "-o", work / "folds", "--folds", 2, *budget),
        "`replicate`, the synthetic table": ("replicate",),
    }


def timed(commands: dict[str, Arguments], repeats: int, title: str) -> dict[str, Cost]:
    costs = {}
    for name, arguments in commands.items():
        costs[name] = median_cost(repeats, *arguments)
        print(f"{title}, {name}: {costs[name]}", file=sys.stderr)
    return costs


def generate(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True, stdout=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, action="append")
    parser.add_argument("--repeats", type=int, default=1, help="show the median of this many runs")
    arguments = parser.parse_args()
    columns = {}
    for size in arguments.size or SIZES:
        with TemporaryDirectory() as temporary:
            inputs = Path(temporary)
            generate("benchmarks.every_command_inputs", inputs, *SIZES[size], PATIENTS)
            for kind in KINDS:
                title = f"{'×'.join(map(str, SIZES[size][::-1]))}, {kind}"
                columns[title] = timed(on_scans(inputs, kind, inputs / f"from-{kind}"), arguments.repeats, title)
    with TemporaryDirectory() as temporary:
        cohort = Path(temporary, "cohort")
        generate("sample_data.generator", cohort, "--count", TRAINING_PATIENTS, "--seed", 1)
        others = timed(of_any_size(cohort, Path(temporary)), arguments.repeats, "Any size")
    names = max(columns.values(), key=len)
    rows = [(name, *(column.get(name, "") for column in columns.values())) for name in names]
    print(markdown_table(("Command", *columns), rows))
    print(markdown_table(("Command", "Time, peak memory"), others.items()))


if __name__ == "__main__":
    main()
