"""Outline nasopharyngeal carcinoma on MRI. docs/api.md describes each name here, which is loaded when first used."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

DISCLAIMER = "Research software, not a medical device. A clinician must review each contour."

_NAMES_IN = {
    "batch.run": ("complete_into", "segment_all"),
    "case": ("Case", "Structure"),
    "discovery.cases": ("read_case",),
    "discovery.inspection": ("inspect",),
    "errors": ("UsageError", "UserError"),
    "evaluation.evaluate": ("evaluate",),
    "experiments.crossval": ("crossval", "replicate"),
    "inference.complete": ("complete",),
    "inference.model": ("Model", "bundled_models", "default_model", "load_model", "set_default_model"),
    "inference.segment": ("segment",),
    "inference.segmentation": ("Segmentation",),
    "node.sending": ("send",),
    "node.service": ("listen",),
    "outputs.convert": ("convert",),
    "outputs.export": ("export",),
    "outputs.preview": ("preview",),
    "training.prepare": ("prepare",),
    "training.run": ("train",),
}
__all__ = sorted(name for names in _NAMES_IN.values() for name in names)

if TYPE_CHECKING:
    from nasoseg.batch.run import complete_into, segment_all
    from nasoseg.case import Case, Structure
    from nasoseg.discovery.cases import read_case
    from nasoseg.discovery.inspection import inspect
    from nasoseg.errors import UsageError, UserError
    from nasoseg.evaluation.evaluate import evaluate
    from nasoseg.experiments.crossval import crossval, replicate
    from nasoseg.inference.complete import complete
    from nasoseg.inference.model import Model, bundled_models, default_model, load_model, set_default_model
    from nasoseg.inference.segment import segment
    from nasoseg.inference.segmentation import Segmentation
    from nasoseg.node.sending import send
    from nasoseg.node.service import listen
    from nasoseg.outputs.convert import convert
    from nasoseg.outputs.export import export
    from nasoseg.outputs.preview import preview
    from nasoseg.training.prepare import prepare
    from nasoseg.training.run import train
else:

    def __getattr__(name):
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"nasoseg.{module}"), name)
        raise AttributeError(f"module 'nasoseg' has no attribute {name!r}")

    def __dir__():
        return __all__
