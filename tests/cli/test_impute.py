"""Imputation through the command: flags, recipes, the weighted file and simulations."""

import json

import made_up
import polars as pl
import pytest

import steelyard as sy

FLAGS = "--weight d --strata h --respondent r --impute y --impute-using x --impute-by g"


@pytest.fixture
def gaps(survey):
    frame = made_up.survey().with_columns(
        pl.when(pl.int_range(240) % 4 > 0).then(pl.col("y", "dom")).name.keep()
    )
    frame.write_csv("gaps.csv")
    return frame


@pytest.mark.parametrize("method", ["ratio", "nearest"])
@pytest.mark.parametrize("suffix", ["csv", "sav", "xlsx"])
def test_the_weighted_file_replays_the_imputation(command, gaps, method, suffix):
    command(f"weight gaps.csv {FLAGS} --impute-method {method} --adjust-by k -o out.{suffix}")
    sample = sy.Sample(gaps, weight="d", strata="h", respondent="r")
    fit = sample.impute("y", using="x", by="g", method=method).adjust_nonresponse(by="k")
    (row,) = json.loads(command(f"estimate out.{suffix} --weight final_weight --total y --format json").out)
    total = fit.total("y")
    assert [row[key] for key in ("estimate", "se", "imputed_share")] == pytest.approx(
        [total.estimate, total.se, total.imputed_share]
    )
    assert sy.read(f"out.{suffix}")["y_was_imputed"].sum() == (gaps["y"].is_null() & gaps["r"]).sum()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "dta", "xlsx"])
def test_text_is_imputed_and_written(command, gaps, suffix):
    command(f"weight gaps.csv --weight d --respondent r --impute dom -o out.{suffix}")
    expected = sy.Sample(gaps, weight="d", respondent="r").impute("dom").to_frame()["dom_imputed"]
    assert sy.read(f"out.{suffix}")["dom_imputed"].cast(str).to_list() == expected.to_list()


def test_a_simulation_leaves_blanks_and_imputes_them(command, survey):
    made_up.survey(600).write_csv("whole.csv")
    line = "simulate whole.csv --n 600 --blanks y=0.3"
    (row,) = json.loads(command(f"{line} --impute y --total y --samples 100 --workers 1 --format json").out)
    assert abs(row["reported"] - row["rmse"]) < 4 * row["rmse_se"]
    command(f"{line} --draw drawn.csv")
    assert abs(pl.read_csv("drawn.csv")["y"].null_count() - 180) < 4 * (600 * 0.21) ** 0.5


def test_imputed_text_stays_text_in_a_spreadsheet(command, survey):
    pl.DataFrame({"word": ["=1+1", "=1+1", None], "w": 2}).write_parquet("words.parquet")
    command("weight words.parquet --weight w --impute word -o out.csv")
    assert pl.read_csv("out.csv")["word_imputed"].to_list() == ["'=1+1"] * 3
