"""How a sample is shown. The report stands above the sample, so the package hands it in here as it is imported."""

from collections.abc import Callable
from typing import Any

report: Callable[..., str]
plot: Callable[..., Any]
workbook: Callable[..., None]
banner_workbook: Callable[..., None]
questionnaire: Callable[..., Any]
