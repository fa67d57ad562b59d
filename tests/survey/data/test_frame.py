import pickle
import warnings
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import steelyard as sy
from steelyard.survey.data.frame import Frame

LONG = 2**60  # identifiers that a float cannot tell apart
MAY, JUNE = date(2020, 5, 1), date(2020, 6, 1)


def frame_of(column):
    return Frame.of(column.to_frame("x"), copy=True)


@pytest.mark.parametrize(
    ("low", "high", "pandas_type", "polars_type"),
    [
        (LONG, LONG + 1, "Int64", pl.Int64),
        (-100, 100, "Int8", pl.Int8),
        (1, 2**70, object, pl.Int128),
        (0.1, 2, "Float32", pl.Float32),
        (0.5, 2, "Sparse[float]", pl.Float64),
        (False, True, "boolean", pl.Boolean),
        ("a", "b", "str", pl.String),
        ("a", "b", "category", pl.Categorical),
        ("z", "a", pd.CategoricalDtype(["z", "unused", "a"]), pl.Enum(["z", "unused", "a"])),
        (MAY, JUNE, object, pl.Date),
        (Decimal("1.5"), Decimal("2.5"), object, pl.Decimal(4, 1)),
    ],
)
@pytest.mark.parametrize("gap", [[], [None]])
def test_levels_are_in_order_and_missing_is_last(low, high, pandas_type, polars_type, gap):
    values = [high, *gap, low, high]
    for column in (pd.Series(values, dtype=pandas_type), pl.Series(values, dtype=polars_type, strict=False)):
        coded = pickle.loads(pickle.dumps(frame_of(column))).coded("x")
        assert coded.levels == [low, high, *gap]
        assert [coded.levels[code] for code in coded.codes] == values


@pytest.mark.parametrize(
    "column",
    [pd.Series([None, None], dtype=kind) for kind in ("Int64", "boolean", "str", object, float)]
    + [pl.Series([None, None], dtype=kind) for kind in (pl.Int64, pl.Null, pl.String, pl.Date)],
)
def test_an_empty_column_is_all_missing(column):
    frame = frame_of(column)
    assert frame.coded("x").levels == [None] and np.isnan(frame.values("x")).all()


@pytest.mark.parametrize(
    "column",
    [pd.Series([1, None, 0], dtype=kind) for kind in ("Int8", "Float32", "boolean", "Sparse[float]", ">f8")]
    + [pl.Series([1, None, 0]).cast(kind) for kind in (pl.UInt8, pl.Boolean, pl.Decimal(4, 1), pl.Int128)],
)
def test_every_numeric_type_gives_floats(column):
    frame = frame_of(column)
    assert frame.is_numeric("x")
    np.testing.assert_array_equal(frame.values("x"), np.array([1, np.nan, 0]), strict=True)


@pytest.mark.parametrize("repeats", [1, 1_000])
def test_short_and_long_text_is_coded_alike(repeats):
    cells = ["é", "b", None, "", "B", "\U0001f600", "\uff21", "b"] * repeats
    coded = frame_of(pl.Series(cells)).coded("x")
    assert coded.levels == ["", "B", "b", "é", "\uff21", "\U0001f600", None]
    assert [coded.levels[code] for code in coded.codes] == cells


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["a", "b"])])
@pytest.mark.parametrize("name", ["^a$", "*"])
def test_a_name_that_looks_like_a_pattern_is_a_name(name, dtype):
    df = pl.DataFrame([pl.Series(name, ["b", None, "a"] * 1_000, dtype)])
    assert Frame.of(df, copy=True).coded(name).levels == ["a", "b", None]


def test_a_frame_with_objects_is_copied_too():
    array = np.array([1.0, 2])
    frame = Frame.of(pl.DataFrame({"x": array, "other": [object()] * 2}), copy=True)
    array += 1
    assert frame.values("x").tolist() == [1, 2]


def test_objects_may_mix_numbers_and_text():
    assert frame_of(pd.Series(["b", 1, None, "a"])).coded("x").levels == [1, "a", "b", None]
    for column, message in [
        (pd.Series([[1], [2]]), "mixes values"),
        (pl.Series([[1], [2]]), r"List\(Int64\)"),
    ]:
        with pytest.raises(sy.SteelyardError, match=message):
            frame_of(column).coded("x")


def test_pandas_keeps_its_index_and_any_column_names():
    df = pd.DataFrame([[1.0, 5, 6, 2], [3.0, 7, 8, 4]], columns=[1, "twice", "twice", 0], index=["b", "b"])
    sample = sy.Sample(df, weight=1)
    assert sample.total(0).estimate == 14
    pd.testing.assert_frame_equal(sample.to_frame(), df.assign(final_weight=[1.0, 3.0]))
    with pytest.raises(sy.SteelyardError, match="several columns named 'twice'"):
        sample.total("twice")


def test_a_wide_frame_comes_back_in_one_piece():
    out = sy.Sample(pd.DataFrame(np.ones((2, 150)))).to_frame()
    with warnings.catch_warnings(action="error"):
        out["more"] = 1
    assert out.shape == (2, 152)


@pytest.mark.parametrize(
    ("df", "message"),
    [
        (pl.LazyFrame({"x": [1]}), "lazy frame"),
        (pl.Series([1]), "DataFrame, not Series"),
        (np.ones((2, 2)), "DataFrame, not ndarray"),
        (pl.DataFrame({"x": [1]}).clear(), "no rows"),
        (pl.DataFrame(), "no rows"),
        (pd.DataFrame(), "no rows"),
    ],
)
def test_what_is_not_a_frame_with_rows_is_refused(df, message):
    with pytest.raises(sy.SteelyardError, match=message):
        sy.Sample(df)


def test_arrow_gives_what_polars_gives():
    pa = pytest.importorskip("pyarrow")
    weights = np.array([1.0, 2, 3, 4])
    columns = {"w": weights, "y": [1, None, 3, 5], "g": ["b", "a", None, "b"], "day": [MAY, JUNE, None, MAY]}
    table = pa.table(columns | {"h": pa.array(list("qqpp")).dictionary_encode()})
    arrow, polars = (
        sy.Sample(df, weight="w", strata="h") for df in (table, pl.DataFrame(columns | {"h": list("qqpp")}))
    )
    weights += 1
    for by in ("g", "day", "h"):
        assert repr(pickle.loads(pickle.dumps(arrow)).mean("y", by=by)) == repr(polars.mean("y", by=by))
    assert arrow.to_frame()["final_weight"].to_pylist() == [1, 2, 3, 4]
