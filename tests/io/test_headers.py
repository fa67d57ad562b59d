import csv

import pytest
from pytest import approx

from steelyard import SteelyardError, SteelyardWarning
from steelyard.io.tables import read, read_table

ANSWERS = "1,Yes\n2,No\n3,Yes\n4,Yes\n"
EXPORTS = {
    "import ids": 'id,Q1\nResponse ID,Smoker\n"{""ImportId"":""_id""}","{""ImportId"":""QID1""}"\n',
    "question texts": "id,Q1\nResponse ID,Do you smoke?\n",
    "sub-labels": "id,Q1\n,Response\n",
}


@pytest.mark.parametrize("as_workbook", [False, True])
@pytest.mark.parametrize("export", EXPORTS)
def test_a_platforms_header_rows_are_left_out_aloud(saved, workbook, estimated, export, as_workbook):
    text = EXPORTS[export] + ANSWERS
    path = workbook(data=list(csv.reader(text.splitlines()))) if as_workbook else saved(text)
    with pytest.warns(SteelyardWarning, match=r"left out (line|row) 2(, 3)?, as part of the header"):
        assert estimated(path, 'proportion = "Q1"') == approx([0.25, 0.75])


def test_the_second_row_gives_labels_and_missing_names(saved):
    with pytest.warns(SteelyardWarning):
        table = read_table(saved("id,Modes,\n,Bus,Car\n1,Bus,\n2,,Car\n3,Bus,Car\n"), columns=["id"])
    assert (table.columns, len(table)) == (["id", "Modes", "Car"], 3)
    assert table.codebook.column_labels == {"Modes": "Bus", "Car": "Car"}


def test_a_doubtful_second_row_is_not_guessed(saved):
    path = saved("x,y\nrefused,unsure\n1,2\n3,4\n")
    with pytest.raises(SteelyardError, match=r"line 2 has words") as caught:
        read(path)
    assert caught.value.option == "header_rows"
    assert [len(read(path, header_rows=count)) for count in (1, 2)] == [3, 2]


@pytest.mark.parametrize(
    "first", ["a,NA,NA,x", "a,None,,x", "a,refused,refused,x", "1,2,3,Why not?", ",,,gone"]
)
def test_a_first_row_of_data_is_kept(saved, first):
    assert len(read(saved(f"id,x,y,note\n{first}\nb,1,2,ok\nc,3,4,ok\n"))) == 3
