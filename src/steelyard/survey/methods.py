"""How a function of a pipeline or a request becomes a method of `Sample`, and so a part of recipes and the command."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any, Concatenate

from steelyard.errors import SteelyardError
from steelyard.survey.data.declarations import check_choices
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.request import Item, Request
from steelyard.survey.steps.pipeline import Pipeline

# By name, in the order of their declaration, which is the order in which a recipe takes them.
STEPS: dict[str, Callable[..., Pipeline]] = {}
ESTIMATORS: dict[str, Callable] = {}


def step[**Options](
    function: Callable[Concatenate[Pipeline, Options], Pipeline],
) -> Callable[Concatenate[Any, Options], Any]:
    """The method gives a new sample, whose last step has its options on record."""
    STEPS[function.__name__] = function

    @wraps(function)
    def method(self: Any, *arguments: Options.args, **given: Options.kwargs) -> Any:
        if self._pipeline.subpopulation is not None:
            raise SteelyardError(
                t"{function.__name__} acts on the whole sample, so it cannot follow where. Call where after the steps."
            )
        by_name = dict(zip(_defaults(function), arguments)) | given
        check_choices(function, by_name)
        pipeline = function(self._pipeline, *arguments, **given)
        return self._with(pipeline.with_options(_defaults(function) | by_name))

    return _shown(method, "Sample", _parameters(function))


def estimator(function: Callable[..., Iterable[Item]]) -> Callable[..., Estimates]:
    """The method also takes the options of `Request`, and gives the function's items as a table."""

    @wraps(function)
    def table(request: Request, *arguments: Any, **given: Any) -> Estimates:
        items = request.items(lambda each: function(each, *arguments, **given))
        return Estimates.of(function.__name__, request, items)

    return analysis(table, "Estimates")


def analysis[Result](function: Callable[..., Result], returns: str) -> Callable[..., Result]:
    """The same for a function that makes its own table, of the class named."""
    ESTIMATORS[function.__name__] = function
    shared = _parameters(Request)

    @wraps(function)
    def method(self: Any, *arguments: Any, **given: Any) -> Result:
        check_choices(Request, given)
        check_choices(function, dict(zip(_defaults(function), arguments)) | given)
        request = Request(
            self._pipeline, **{each.name: given.pop(each.name) for each in shared if each.name in given}
        )
        return function(request, *arguments, **given)

    method.__doc__ = f"{inspect.getdoc(function)}\n{inspect.getdoc(Request).partition('\n\n')[2]}"  # type: ignore[union-attr]
    return _shown(method, returns, [*_parameters(function), *shared])


def _parameters(function: Callable) -> list[inspect.Parameter]:
    """Those after the pipeline or the request."""
    return list(inspect.signature(function).parameters.values())[1:]


@cache
def _defaults(function: Callable) -> dict[str, Any]:
    return {parameter.name: parameter.default for parameter in _parameters(function)}


def _shown(method: Any, returns: str, parameters: list[inspect.Parameter]) -> Any:
    """With the signature that `help` should show."""
    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    method.__signature__ = inspect.Signature([first, *parameters], return_annotation=returns)
    method.__module__, method.__qualname__ = "steelyard.survey.sample", f"Sample.{method.__name__}"
    return method
