import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import steelyard
from steelyard.errors import SteelyardError
from steelyard.numerics.dirichlet import chains
from steelyard.numerics.dirichlet.law import ConstrainedDirichlet


def assert_expectation(law, values, truth):
    assert (np.abs(values.mean(axis=0) - truth) < 4.5 * law.diagnose(values).mc_error).all()


@pytest.mark.parametrize(
    "alpha", [[2, 1, 0.5, 3, 1, 700], [0.02, 0.05, 0.3, 0.01, 0.2, 1], [2e-3, 1e-3, 4e-3] * 2]
)
def test_blocks_with_fixed_sums_have_beta_marginals(alpha):
    law = ConstrainedDirichlet(alpha, A_eq=[1, 1, 1, 0, 0, 0], b_eq=0.3)
    shares = law.sample(20_000, rng=1) / np.repeat([0.3, 0.7], 3)
    marginal = stats.beta(alpha, np.repeat([sum(alpha[:3]), sum(alpha[3:])], 3) - alpha)
    assert_expectation(law, shares, marginal.mean())
    assert_expectation(law, (shares - marginal.mean()) ** 2, marginal.var())
    for point in (1e-200, 1e-20, 1e-3, 0.2, 0.6, 0.995):
        common = np.abs(marginal.cdf(point) - 0.5) < 0.495
        if common.any():
            assert_expectation(law, (shares < point)[:, common], marginal.cdf(point)[common])


@pytest.mark.parametrize("size", [0.1, 1])
def test_against_rejection_sampling(size):
    rng, alpha = np.random.default_rng(3), size * np.array([0.4, 2, 0.7, 1, 3, 0.6])
    rows, limits = np.array([[1, 2, 4, 5, 9, 12], [1, -1, 0, 0, 0, 0]]), np.array([6, 0.05])
    lower = np.array([0, 0, 0, 0.01, 0, 0])
    kept = rng.dirichlet(alpha, 400_000)
    kept = kept[
        (kept @ rows.T <= limits).all(axis=1) & (kept < 0.7).all(axis=1) & (kept >= lower).all(axis=1)
    ]
    draws = ConstrainedDirichlet(alpha, A_ub=rows, b_ub=limits, lower=lower, upper=0.7).sample(5000, rng=rng)
    for direction in np.vstack([np.eye(6), rows[0]]):
        assert stats.ks_2samp(np.round(draws @ direction, 12), np.round(kept @ direction, 12)).pvalue > 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_tiny_alphas_move_between_vertices(seed):
    rng = np.random.default_rng(seed)
    rows = rng.lognormal(size=(2, 6))
    law = ConstrainedDirichlet(10 ** rng.uniform(-2.7, -2, 6), A_eq=rows, b_eq=rows.mean(axis=1))
    assert law.route == "cubature"
    assert_expectation(law, law.sample(4000, rng=rng), law.mean())


def test_draws_are_nearly_independent_and_repeatable():
    x = np.random.default_rng(0).lognormal(size=44)
    law = ConstrainedDirichlet(np.linspace(0.5, 1.5, 44), A_eq=x, b_eq=1.2 * x.mean(), upper=5 / 44)
    draws = law.sample(2000, rng=5)
    found = law.diagnose(draws)
    assert found.ess.min() > 1200 and found.rhat.max() < 1.02
    assert [law.sample(size).shape for size in (0, 1, 7)] == [(0, 44), (1, 44), (7, 44)]
    np.testing.assert_array_equal(law.sample(2000, rng=5), draws)
    # Single draws do not lean towards where the chains start.
    assert_expectation(law, np.vstack([law.sample(1, rng=seed) for seed in range(500)]), law.mean())


def test_chains_that_do_not_mix_are_refused(monkeypatch):
    monkeypatch.setattr(chains, "_PILOT_WORK", 1e6)
    rows = np.random.default_rng(1).lognormal(size=(4, 15))
    law = ConstrainedDirichlet(np.full(15, 1e-4), A_eq=rows, b_eq=rows.mean(axis=1), upper=0.15)
    with pytest.raises(SteelyardError, match=r"has not mixed after .* sweeps: the worst R-hat"):
        law.sample(10, rng=1)


def test_an_install_with_nowhere_to_cache_compiled_code(tmp_path):
    # Files stand where the cache folders would go, which stops even a user who may write anywhere.
    package = tmp_path / "steelyard"
    shutil.copytree(Path(steelyard.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    places = {"PYTHONPATH": tmp_path, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": home}
    script = (
        "import steelyard as sy; print(sy.__file__);"
        "print(sy.ConstrainedDirichlet([1, 1, 1], upper=0.5).sample(3, rng=1).tolist())"
    )
    environment = os.environ | {name: str(path) for name, path in places.items()} | {"NUMBA_OPT": "0"}
    source, draws = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    ).splitlines()
    assert Path(source).parent == package
    np.testing.assert_allclose(json.loads(draws), ConstrainedDirichlet([1, 1, 1], upper=0.5).sample(3, rng=1))
