import polars as pl
import pyreadstat
import pytest
from pytest import approx

import steelyard as sy
from steelyard import SteelyardError, SteelyardWarning
from steelyard.io.codes import doubtful
from steelyard.io.tables import read_table
from steelyard.io.writing import write_table

SCALE = {1: "Very bad", 2: "Bad", 3: "Fair", 4: "Good", 5: "Very good"}


@pytest.fixture(params=["sav", "dta"])
def ages(request, tmp_path):
    path = tmp_path / f"ages.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(
        pl.DataFrame({"age": [20, 30, 40, 50, 60, -9], "y": [1, 2, 3, 4, 5, 6]}),
        path,
        variable_value_labels={"age": {-9: "Refused", 99: "Not asked"}},
    )
    return path


@pytest.mark.parametrize(
    ("labels", "seen", "expected"),
    [
        ({-9: "x", 97: "97 or older"}, [20, 30, 97, -9], [-9, 97]),
        ({-9: "Refused"}, [20, 30], []),
        ({0: "None"}, [0, 1, 2], []),
        ({0: "Not applicable"}, [0, 1, 2], [0]),
        ({0: "No", 1: "Yes"}, [0, 1], []),
        ({0: "No", 1: "Yes", -1: "Inapplicable"}, [-1, 0, 1], [-1]),
        (SCALE, [1, 2, 5], []),
        (SCALE | {8: "x", 9: "y", -9: "z"}, [1, 5, 8, 9, -9], [-9, 8, 9]),
        (SCALE | {6: "Don’t know"}, [1, 6], [6]),
        (SCALE | {3: "Not sure"}, [1, 3, 5], []),
        (dict.fromkeys(range(1, 10), "a point"), [1, 7, 9], []),
        (dict.fromkeys(range(-2, 3), "a point"), [-2, 0, 1], []),
        ({0: "Left", 10: "Right", 99: "x"}, [0, 3, 7, 10, 99], [99]),
        ({1: "Low", 7: "High"}, [1, 2, 4, 7], []),
        ({0: "Cold", 100: "Warm", 998: "x"}, [0, 85, 100, 998], [998]),
    ],
)
def test_which_codes_are_doubtful(labels, seen, expected):
    assert doubtful(labels, seen) == expected


def test_a_labelled_code_is_not_averaged_unasked(ages, estimated):
    with pytest.raises(SteelyardError, match=r"-9 \('Refused'\).*missing.*values") as caught:
        estimated(ages, 'mean = "age"')
    assert (caught.value.column, caught.value.option) == ("age", "labelled_codes")
    with pytest.raises(SteelyardError, match="Refused"):
        estimated(ages, 'mean = "y"', nonresponse='propensity = "age"')
    assert estimated(ages, 'mean = "age"', reading='labelled_codes = "values"') == approx([191 / 6])
    assert estimated(ages, 'mean = "y"') == approx([3.5])


def test_the_librarys_frame_does_not_hide_the_code(ages):
    with pytest.warns(SteelyardWarning, match="labelled_codes"):
        frame = sy.read(ages)
    with pytest.raises(SteelyardError, match=r"Refused \(-9\)"):
        sy.Sample(frame).mean("age")
    with pytest.raises(SteelyardError, match="Refused"):
        sy.read(ages, numeric=["age"])


@pytest.mark.parametrize("numeric", [[], ["age"]])
@pytest.mark.parametrize("choice", ["missing", {-9: "missing"}, ["values", "AGE:-9=missing"]])
def test_codes_ruled_missing(ages, choice, numeric):
    assert sy.read(ages, labelled_codes=choice, numeric=numeric)["age"].mean() == 40


def test_a_format_without_labels_does_not_hide_the_code(ages, tmp_path):
    write_table(read_table(ages), tmp_path / "out.csv", {})
    assert (tmp_path / "out.csv").read_text().endswith("60,5\nRefused (-9),6\n")
    write_table(read_table(ages, labelled_codes="missing"), tmp_path / "out.csv", {})
    assert sy.read(tmp_path / "out.csv")["age"].mean() == 40


@pytest.mark.parametrize("choice", ["drop", ["missing", "values"], "x=missing", "aeg:-9=missing"])
def test_a_choice_that_makes_no_sense_is_refused(ages, choice):
    with pytest.raises(SteelyardError, match=r"labelled_codes|Did you mean"):
        sy.read(ages, labelled_codes=choice)
