"""Survey weights and honest intervals for skewed populations with heavy nonresponse."""

from steelyard import presenters
lazy from steelyard.errors import SteelyardError, SteelyardWarning
lazy from steelyard.io.tables import read
lazy from steelyard.numerics.dirichlet.law import ConstrainedDirichlet
lazy from steelyard.numerics.dirichlet.polya import polya_mean, polya_urn
lazy from steelyard.recipes import questionnaires
lazy from steelyard.recipes.recipe import Recipe
lazy from steelyard.recipes.targets_file import read_targets, write_targets

# Each name is loaded on first use, so that the command starts without NumPy or polars.
lazy from steelyard.report import banner, page, plots, publication
lazy from steelyard.simulation.plan import Plan
lazy from steelyard.simulation.trials import simulate
lazy from steelyard.survey.banner.tables import BannerTables
lazy from steelyard.survey.data.replicate_weights import ReplicateWeights
lazy from steelyard.survey.data.table import Table
lazy from steelyard.survey.data.targets import Targets
lazy from steelyard.survey.estimates.change import change
lazy from steelyard.survey.estimates.estimates import Estimates
lazy from steelyard.survey.estimates.replication import Replication
lazy from steelyard.survey.publication.publication import Publication, publish
lazy from steelyard.survey.sample import Sample

presenters.report = lambda *arguments: page.report(*arguments)
presenters.banner_workbook = lambda *arguments: banner.write(*arguments)
presenters.questionnaire = lambda *arguments: questionnaires.read(*arguments)
presenters.plot = lambda *arguments: plots.plot(*arguments)
presenters.workbook = lambda *arguments: publication.save(*arguments)

__all__ = [
    "BannerTables",
    "ConstrainedDirichlet",
    "Estimates",
    "Plan",
    "Publication",
    "Recipe",
    "ReplicateWeights",
    "Replication",
    "Sample",
    "SteelyardError",
    "SteelyardWarning",
    "Table",
    "Targets",
    "change",
    "polya_mean",
    "polya_urn",
    "publish",
    "read",
    "read_targets",
    "simulate",
    "write_targets",
]
