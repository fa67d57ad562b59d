"""Survey weights and honest intervals for skewed populations with heavy nonresponse."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steelyard.errors import SteelyardError as SteelyardError
    from steelyard.errors import SteelyardWarning as SteelyardWarning

# Each name is imported on first use, so that the command starts without NumPy or polars.
_HOMES = {
    "SteelyardError": "errors",
    "SteelyardWarning": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'steelyard' has no attribute {name!r}")
    return getattr(import_module(f"steelyard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
