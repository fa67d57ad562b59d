import numpy as np
import pytest

from steelyard.studies.populations import populations


def test_the_populations_have_the_figures_that_the_paper_states():
    population = populations(7)
    x = population["x"].to_numpy()
    assert (np.diff(x) >= 0).all()
    # A quartile of 10,000 units has a standard error of 1%, and the paper's has as much again.
    assert np.quantile(x, [0.25, 0.5, 0.75]) == pytest.approx([1.41, 2.26, 3.60], rel=0.04)
    means = {"y1": 8 * x**2, "y2": np.where(x <= 2, 1000 * (2 - x) ** 2, 4 * (x - 2) ** 2), "y3": 1.5 * x}
    noise = [(population[name].to_numpy() - mean).std() for name, mean in means.items()]
    assert noise == pytest.approx([0.4, 0.4, 3], rel=4 / (2 * 10_000) ** 0.5)
    response = population["response"].to_numpy()
    assert [response.min(), response.max()] == pytest.approx([0.2, 0.4])
    assert response[:1000].mean() > response[-1000:].mean()
    assert population["v"].gather([0, -1]).to_list() == [0.3, 0.8]


def test_a_seed_fixes_the_population():
    assert populations(3, size=50).equals(populations(3, size=50))
    assert not populations(3, size=50).equals(populations(4, size=50))
