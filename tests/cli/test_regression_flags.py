from pathlib import Path

import numpy as np
import pytest

import steelyard as sy

DESIGN = "sample.csv --weight w --strata region --respondent responded"


def column(rows, estimand, name):
    return [row[name] for row in rows if row["estimand"].startswith(estimand)]


def test_flags_give_the_librarys_tables(survey, command):
    rows = command(
        f"estimate {DESIGN} --regression y --predictors 'x*sex' region --base region=West --adjusted-means sex x=5,10 "
        "--joint-test 'x*sex' sex --independence sex --against region --format json"
    ).rows
    model = survey.sample.regression("y", ["x", "sex", ("x", "sex"), "region"], base={"region": "West"})
    assert column(rows, "regression", "term") == model["term"]
    for estimand, name, expected in (
        ("regression", "p_value", model.p_value),
        ("adjusted mean", "se", [*model.adjusted_means("sex").se, *model.adjusted_means("x", [5, 10]).se]),
        ("Wald test", "p_value", [*model.test().p_value, model.test("sex", ("x", "sex")).p_value]),
        ("test of independence", "p_value", survey.sample.independence("sex", "region").p_value),
    ):
        np.testing.assert_allclose(column(rows, estimand, name), expected)


def test_a_recipe_gives_odds_ratios_tests_and_a_report(survey):
    Path("run.toml").write_text(
        """format = 2
sample = "sample.csv"
design = { weight = "w", strata = ["region"], respondent = "responded" }
report = { report = "run.html" }
[[estimates]]
regression = ["sex"]
level = ["F"]
family = "binomial"
predictors = ["x", "region"]
odds_ratios = true
where = "x < 20"
"""
    )
    run = sy.Recipe.load("run.toml").run()
    model = survey.sample.where("x < 20").regression("sex", ["x", "region"], family="binomial", level="F")
    np.testing.assert_allclose(run.estimates[1].upper, model.odds_ratios().upper)
    np.testing.assert_allclose(run.tests[0].p_value, model.test().p_value)
    assert "Odds ratio where x &lt; 20" in Path("run.html").read_text()


def test_a_change_in_coefficients_has_a_p_value(survey, command):
    rows = command(f"estimate {DESIGN} --regression y --predictors x --since sample.csv --format json").rows
    assert column(rows, "change", "p_value") == [1, 1]
    np.testing.assert_allclose(
        column(rows, "change", "se"), np.sqrt(2) * np.array(column(rows, "regression", "se"))
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mean y --odds-ratios", "--odds-ratios goes with --regression"),
        ("--regression y --predictors x --odds-ratios", "--family binomial"),
        ("--regression region --predictors x --family binomial", "with --level"),
        ("--regression y --predictors x --base x=1", "--categorical"),
        ("--independence sex", "--against"),
    ],
)
def test_messages_name_flags(survey, command, flags, message):
    assert message in command(f"estimate {DESIGN} {flags}", fails=True)
