"""Survey weights and honest intervals for skewed populations with heavy nonresponse."""

# Each name is loaded on first use, so that the command starts without NumPy or polars.
lazy from steelyard.errors import SteelyardError, SteelyardWarning
lazy from steelyard.files.recipe import Recipe
lazy from steelyard.files.tables import read
lazy from steelyard.files.targets import read_targets, write_targets
lazy from steelyard.numerics.dirichlet import ConstrainedDirichlet
lazy from steelyard.numerics.polya import polya_mean, polya_urn
lazy from steelyard.survey.estimation import Estimates
lazy from steelyard.survey.plan import Plan
lazy from steelyard.survey.replicate_weights import ReplicateWeights
lazy from steelyard.survey.replication import Replication
lazy from steelyard.survey.sample import Sample
lazy from steelyard.survey.simulation import simulate
lazy from steelyard.survey.table import Table
lazy from steelyard.survey.targets import Targets

__all__ = [
    "ConstrainedDirichlet",
    "Estimates",
    "Plan",
    "Recipe",
    "ReplicateWeights",
    "Replication",
    "Sample",
    "SteelyardError",
    "SteelyardWarning",
    "Table",
    "Targets",
    "polya_mean",
    "polya_urn",
    "read",
    "read_targets",
    "simulate",
    "write_targets",
]
