"""Survey weights and honest intervals for skewed populations with heavy nonresponse."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steelyard.errors import SteelyardError as SteelyardError
    from steelyard.errors import SteelyardWarning as SteelyardWarning
    from steelyard.files.recipe import Recipe as Recipe
    from steelyard.files.tables import read as read
    from steelyard.files.targets import read_targets as read_targets
    from steelyard.files.targets import write_targets as write_targets
    from steelyard.numerics.dirichlet import ConstrainedDirichlet as ConstrainedDirichlet
    from steelyard.numerics.polya import polya_mean as polya_mean
    from steelyard.numerics.polya import polya_urn as polya_urn
    from steelyard.survey.estimation import Estimates as Estimates
    from steelyard.survey.plan import Plan as Plan
    from steelyard.survey.replication import ReplicateWeights as ReplicateWeights
    from steelyard.survey.replication import Replication as Replication
    from steelyard.survey.sample import Sample as Sample
    from steelyard.survey.simulation import simulate as simulate
    from steelyard.survey.table import Table as Table
    from steelyard.survey.targets import Targets as Targets

# Each name is imported on first use, so that the command starts without NumPy or polars.
_HOMES = {
    "SteelyardError": "errors",
    "SteelyardWarning": "errors",
    "Sample": "survey.sample",
    "Targets": "survey.targets",
    "Estimates": "survey.estimation",
    "Replication": "survey.replication",
    "ReplicateWeights": "survey.replication",
    "Table": "survey.table",
    "Recipe": "files.recipe",
    "read": "files.tables",
    "read_targets": "files.targets",
    "write_targets": "files.targets",
    "Plan": "survey.plan",
    "simulate": "survey.simulation",
    "ConstrainedDirichlet": "numerics.dirichlet",
    "polya_urn": "numerics.polya",
    "polya_mean": "numerics.polya",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'steelyard' has no attribute {name!r}")
    return getattr(import_module(f"steelyard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
