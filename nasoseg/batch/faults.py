"""Words for a task that ended in a way that nobody foresaw."""

import traceback
from pathlib import Path

from nasoseg.devices import is_out_of_memory


def unexpected(error: Exception) -> str:
    """Without the exception's own text, which may quote a patient's header."""
    kind = type(error).__name__
    if is_out_of_memory(error):
        return "needs more memory than is free; run again with fewer --jobs, or with --device cpu."
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(Path(__file__).parent.parent)][-1]
    return f"met a fault in nasoseg ({kind} at {Path(ours.filename).name}, line {ours.lineno}); please report it."
