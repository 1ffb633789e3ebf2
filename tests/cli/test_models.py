import json
import shutil

import pytest

from nasoseg.bundled import bundled_folder
from tests.support.training import write_phantom


def edited_demo(folder, **changes):
    shutil.copytree(bundled_folder("models") / "demo", folder)
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


@pytest.fixture
def own_model(tmp_path):
    return edited_demo(tmp_path / "clinic", demonstration=False)


def test_the_demonstration_model_is_listed_and_shown_as_such(nasoseg):
    assert "demo" in nasoseg("models").out
    assert "demonstration only" in nasoseg("models", "show", "demo").out


def test_a_default_model_serves_real_scans_until_it_is_forgotten(nasoseg, own_model, tmp_path):
    write_phantom(tmp_path / "real", 1, mark=None)
    assert nasoseg("models", "use", own_model).status == 0
    assert str(own_model) in nasoseg("models", "list").out
    assert nasoseg("segment", tmp_path / "real", "-o", tmp_path / "a").status == 0
    assert json.loads((tmp_path / "a/real/result.json").read_text())["model"]["name"] == "clinic"
    nasoseg("models", "forget")
    assert nasoseg("segment", tmp_path / "real", "-o", tmp_path / "b").status == 1


def test_the_demonstration_model_cannot_become_the_default(nasoseg):
    outcome = nasoseg("models", "use", "demo")
    assert outcome.status == 1 and "phantoms" in outcome.err


def test_a_default_that_was_moved_is_explained(nasoseg, own_model):
    nasoseg("models", "use", own_model)
    shutil.rmtree(own_model)
    assert "your default model" in nasoseg("models").err


def test_a_model_from_a_later_release_asks_for_an_upgrade(nasoseg, tmp_path):
    assert "upgrade" in nasoseg("models", "show", edited_demo(tmp_path / "new", format_version=2)).err
