"""The arguments of a jitted function that are part of its signature, and not operands."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lazyhlo.ir.errors import Error


class StaticParameters:
    def __init__(
        self, function: Callable[..., Any], name: str, numbers: int | Iterable[int], names: str | Iterable[str]
    ) -> None:
        self._name = name
        self._numbers, self._names = _static_parameters(function, numbers, names)

    def split(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
        """Take the static values out: of `keywords` in place, and of `arguments` by leaving None."""
        count = len(arguments)
        found: dict[Any, Any] = {n % count: arguments[n] for n in self._numbers if -count <= n < count}
        found |= {name: keywords.pop(name) for name in self._names if name in keywords}
        for place, value in found.items():
            try:
                hash(value)
            except TypeError:
                kind = type(value).__name__
                raise Error(f"the static argument {place!r} of {self._name} is a {kind}, which has no hash") from None
        rest = tuple(None if index in found else value for index, value in enumerate(arguments))
        # 1, 1.0 and True are equal, but may trace differently.
        return rest, tuple((place, value, type(value)) for place, value in found.items())


def _static_parameters(
    function: Callable[..., Any], numbers: int | Iterable[int], names: str | Iterable[str]
) -> tuple[list[int], list[str]]:
    """The positions and the names of the static parameters, each completed from the other."""
    numbers = list(numbers) if isinstance(numbers, Iterable) else [] if numbers is None else [numbers]
    names = [names] if isinstance(names, str) or not isinstance(names, Iterable | None) else list(names or ())
    if not all(type(number) is int for number in numbers) or not all(isinstance(name, str) for name in names):
        raise Error(f"static_argnums takes integers and static_argnames takes names, not {numbers} and {names}")
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return numbers, names
    kinds = {parameter.kind for parameter in parameters.values()}
    positional = [name for name, parameter in parameters.items() if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    unknown: list[Any] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [number for number in numbers if not -len(positional) <= number < len(positional)]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += [name for name in names if name not in parameters]
    if unknown:
        raise Error(f"the function has no parameter {unknown[0]!r} to make static; it has: {', '.join(parameters)}")
    both = [(index, name) for index, name in enumerate(positional) if index in numbers or name in names]
    return sorted({*numbers, *(index for index, _ in both)}), sorted({*names, *(name for _, name in both)})
