import pickle

import polars as pl
import pytest

import steelyard as sy
from steelyard.errors import Message, Option, Rows


def test_an_error_carries_its_facts():
    sample = sy.Sample(pl.DataFrame({"y": [1, None] * 7}))
    with pytest.raises(sy.SteelyardError, match="rows 2, 4, 6, 8, 10 and 2 more") as caught:
        sample.total("y")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.column, error.rows, error.option) == ("y", [1, 3, 5, 7, 9, 11, 13], "missing")
        assert str(error) == str(caught.value)
    with pytest.raises(sy.SteelyardError) as caught:
        sample.mean("z")
    assert (caught.value.column, caught.value.rows, caught.value.option) == ("z", None, None)


def test_users_text_is_never_taken_for_a_fact():
    level = "`weight` in row 3"
    message = Message(t'{level} is odd in {Rows([4])}. Use `missing="skip"`.')
    assert (
        message.reworded(Option, lambda option: f"--{option.name}")
        == f"{level} is odd in row 5. Use --missing."
    )
    assert message.reworded(Rows, lambda rows: "line 9").startswith(f"{level} is odd in line 9.")
    assert message.without_advice == f"{level} is odd in row 5."
