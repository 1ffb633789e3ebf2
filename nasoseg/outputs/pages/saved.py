"""The picture and the viewer in a result's folder."""

from pathlib import Path

from nasoseg.inference.segmentation import Segmentation
from nasoseg.outputs.pages.picture import write_preview
from nasoseg.outputs.pages.review import as_review
from nasoseg.outputs.pages.viewer import write_viewer
from nasoseg.outputs.result import PREVIEW_FILE


def write_pages(folder: Path, found: Segmentation) -> None:
    review = as_review(found)
    write_preview(folder / PREVIEW_FILE, review)
    write_viewer(folder / "viewer.html", review, [])
