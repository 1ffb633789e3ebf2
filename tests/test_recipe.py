import pytest

from nasoseg.errors import UserError
from nasoseg.recipe import Recipe, bundled_recipes, load_recipe


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    return load_recipe(str(tmp_path / "mine.toml"))


@pytest.mark.parametrize("name", bundled_recipes())
def test_a_bundled_recipe_survives_being_stored(name):
    recipe = load_recipe(name)
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


def test_a_recipe_from_notepad_changes_only_what_it_names(tmp_path):
    recipe = load(tmp_path, 'extends = "Default"\r\n\r\n[localiser]\r\nmargin_px = 20\r\n', "utf-8-sig")
    default = load_recipe("default")
    assert recipe == default.model_copy(update={"localiser": default.localiser.model_copy(update={"margin_px": 20})})


@pytest.mark.parametrize(
    "name", sorted(bundled_recipes().keys() - {"default", "anywhere", "from-scratch", "dcnet-paper", "codl-paper"})
)
def test_a_rival_differs_from_the_default_only_in_its_refiner(name):
    recipe, default = load_recipe(name), load_recipe("default")
    (refiner,) = recipe.refiners.by_name().values()
    assert (recipe.grid, recipe.postprocessing) == (default.grid, default.postprocessing)
    assert recipe.localiser == (None if "whole-slice" in name else default.localiser)
    if name != "svm" and "whole-slice" not in name:
        assert refiner.training in (default.refiners.dcnet.training, default.refiners.codl.training)


def test_four_and_six_blocks_follow_the_defaults_five():
    four, five, six = (load_recipe(f"dcnet{end}").refiners.dcnet.layers for end in ("-four-blocks", "", "-six-blocks"))
    assert (len(five), four, six) == (5, five[:4], five + five[-1:])


def test_a_file_extends_another_by_its_path_and_adds_a_refiner_like_one_that_it_drops(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/root.toml").write_text('extends = "default"\n[refiners.dcnet.training]\nbatch = 3')
    (tmp_path / "site/base.toml").write_text('extends = "root.toml"\nwithout = ["localiser"]')
    recipe = load(
        tmp_path, 'extends = "site/base.toml"\nwithout = ["refiners.dcnet"]\n[refiners.li]\nlike = "dcnet"\nwidth = 5'
    )
    assert list(recipe.refiners.by_name()) == ["li", "codl"] and not recipe.localiser
    assert (recipe.refiners.li.width, recipe.refiners.li.training.batch) == (5, 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extends = "default"\n[localiser]\nmargin = 20', "localiser: unknown key 'margin'.*'margin_px'"),
        ('extends = "default"\n[localizer]\nwidth = 20', "unknown key 'localizer'.*'localiser'"),
        ('extends = "default"\n[grid]\npixel_mm = 0', "grid.pixel_mm: "),
        ('extends = "default"\n[grid]\npixel_mm = "Native"', "grid.pixel_mm: .*number.* or 'native'"),
        ('extends = "best"', "unknown recipe 'best'"),
        ("validation_share = 0.1", "grid: field required"),
        ("[grid", "not TOML"),
        ('extends = "mine.toml"', "extend each other"),
        ('without = ["localiser"]', "but no base"),
        ('extends = "dcnet"\nwithout = ["refiners.codl"]', "without: .*'refiners.dcnet'"),
        ('extends = "dcnet"\nwithout = "localiser"', "without: is no list"),
        ('extends = "dcnet"\nwithout = ["refiners"]', "refiners: field required"),
        ('extends = "dcnet"\n[refiners.pca]\nlike = "codl"', "refiners.pca: like = 'codl' .*choose from dcnet"),
        ('extends = "dcnet"\n[refiners.u-net]\nlike = "dcnet"', "unknown key 'u-net'.*'unet'"),
        ('extends = "svm"\n[refiners.svm.training]\nsamples = 10001', "refiners.svm.training.samples: "),
        ('extends = "dcnet"\n[refiners."../a"]\nrefiner_file = "a.py"', "the name '../a'"),
        ('extends = "dcnet"\n[refiners.localiser]\nrefiner_file = "a.py"', "the name 'localiser' is taken"),
        ('extends = "dcnet"\n[refiners.a]\nrefiner_file = "b/a.py"', "refiners.a.refiner_file: .*without its folder"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"mine.toml: .*{cause}"):
        load(tmp_path, text)
