"""The bundled guide's file, and how results name it."""

from functools import cache

from nasoseg.bundled import bundled_folder
from nasoseg.store.model import sha256_of
from nasoseg.store.result import ModelUsed

GUIDE = "guide"
GUIDE_FILE = bundled_folder("models") / GUIDE / "guide.safetensors"


@cache
def guide_used() -> ModelUsed:
    return ModelUsed(name=GUIDE, fingerprint=sha256_of(GUIDE_FILE)[:16], refiner=GUIDE, demonstration=False)
