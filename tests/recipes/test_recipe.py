import pytest

import steelyard as sy

RECIPE = """format = 1
sample = "sample.csv"
[design]
weight = "w"
respondent = "code"
status = { 1 = "respondent", 7 = "nonrespondent" }
[[calibration]]
targets = "first.csv"
method = "linear"
bounds = [0, inf]
[[calibration]]
targets = "second.csv"
method = "raking"
[[estimates]]
total = "y"
"""


def test_a_typed_recipe_runs_and_survives_saving(saved, tmp_path):
    saved("w,code,y\n1,1,2\n3,1,4\n5,7,\n")
    saved("variable,level,total\n,,8\n", "first.csv")
    saved("variable,level,total\n,,12\n", "second.csv")
    recipe = sy.Recipe.load(saved("\ufeff" + RECIPE, "run.toml"))
    run = recipe.run()
    assert run.weights == pytest.approx([3, 9, 0])
    assert [step.options["method"] for step in run.fit.steps] == ["linear", "raking"]
    assert run.estimates[0].estimate == pytest.approx(42)
    recipe.save(tmp_path / "copy.toml")
    assert sy.Recipe.load(tmp_path / "copy.toml") == recipe
    assert str(tmp_path) not in (tmp_path / "copy.toml").read_text()


def test_zeros_are_saved(saved, tmp_path):
    recipe = sy.Recipe.load(
        saved("format = 1\n[variance]\nrng = 0\n[calibration]\ntrim_lower = 0\n", "a.toml")
    )
    recipe.save(tmp_path / "b.toml")
    assert sy.Recipe.load(tmp_path / "b.toml").calibration[0].trim_lower == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format = 3\nnovelty = 1", "format 3, and this release reads up to format 2"),
        ("sample = 'a.csv'", "format = 2"),
        ("format = 1\n[design]\nwieght = 'w'", "Did you mean 'weight'"),
        ("format = 1\n[desing]", "Did you mean 'design'"),
        ("format = 1\nmethod = 'linear'", r"belongs in the section \[calibration\]"),
        ("format = 1\n[calibration]\nmethod = 'rakeing'", "Did you mean 'raking'"),
        ("format = 1\n[calibration]\ncap = 'five'", "must be a number"),
        ("format = 1\n[calibration]\nbounds = 3", "must be a pair"),
        ("format = 1\ndesign = 'w'", "is a section"),
        ("format = 1\nsample = a.csv", "line 2"),
    ],
)
def test_a_faulty_recipe_is_explained(saved, text, words):
    with pytest.raises(sy.SteelyardError, match=words):
        sy.Recipe.load(saved(text, "run.toml"))
