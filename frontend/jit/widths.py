"""Keeps a 64-bit operand from changing the rest of a jitted function.

JAX computes reliably with 64 bits only when x64 is on, which also makes its default dtypes that wide. Where those
defaults show in a trace, a trace with x64 off replaces it, or else lends it its samplers and its results' dtypes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun, jaxprs_in_params

from lazyhlo.frontend import jax_adapter
from lazyhlo.frontend.handles import Handle

_WIDE_INTEGERS = frozenset(map(np.dtype, ("int64", "uint64")))
_WIDE_FLOATS = frozenset(map(np.dtype, ("float64", "complex128")))
_WIDE = _WIDE_INTEGERS | _WIDE_FLOATS


class WideTrace:
    """A closed jaxpr that was traced with x64 on. `are_given` says which operands have their dtype from the user."""

    def __init__(self, closed: Any, are_given: Sequence[bool]) -> None:
        self._closed = closed
        self._dtypes = [aval.dtype for aval in closed.out_avals]
        self._stay_wide = _from_wide_operands(closed, are_given)
        given = [aval.dtype for aval, is_given in zip(closed.in_avals, are_given, strict=True) if is_given]
        self._has_wide_floats = not _WIDE_FLOATS.isdisjoint(given)

    def shows_defaults(self) -> bool:
        """Whether x64 may have widened anything that the operands do not account for."""
        if any(dtype in _WIDE and not stays for dtype, stays in zip(self._dtypes, self._stay_wide, strict=True)):
            return True
        if 64 in _bit_widths(self._closed.jaxpr):
            return True
        made = (result.aval for equation in _equations(self._closed.jaxpr) for result in equation.outvars)
        return not self._has_wide_floats and any(_dtype(aval) in _WIDE_FLOATS and not aval.weak_type for aval in made)

    def needs_wide_constants(self) -> bool:
        """Whether a constant needs 64 bits. With x64 off JAX cuts it to 32, even beside a 64-bit value."""
        atoms = [atom for equation in _equations(self._closed.jaxpr) for atom in equation.invars]
        constants = [*self._closed.consts, *(atom.val for atom in atoms if isinstance(atom, Literal))]
        arrays = [np.asarray(each) for each in constants if isinstance(each, int | np.ndarray | np.generic)]
        integers = [array for array in arrays if array.dtype in _WIDE_INTEGERS]
        return self._has_wide_floats or any(np.any(array != array.astype(np.int32)) for array in integers)

    def keeps_wide_results(self, narrow: Any) -> bool:
        return self._dtypes_beside(narrow) == [aval.dtype for aval in narrow.out_avals]

    def corrected(self, narrow: Any) -> tuple[Any, list[Any]]:
        """This trace with the samplers of `narrow`, and the dtype to give each result."""
        closed, samplers = self._closed, list(_samplers(narrow.jaxpr))
        if samplers and list(map(_signature, samplers)) == list(map(_signature, _samplers(closed.jaxpr))):
            closed = _with_samplers(closed, iter(samplers))
        return closed, self._dtypes_beside(narrow)

    def _dtypes_beside(self, narrow: Any) -> list[Any]:
        results = zip(self._stay_wide, self._dtypes, narrow.out_avals, strict=True)
        return [dtype if stays else aval.dtype for stays, dtype, aval in results]


def canonical(spec: Any) -> Any:
    """`spec` as `jax.jit` would take it, which is in 32 bits if x64 is off."""
    return spec.update(dtype=jax.dtypes.canonicalize_dtype(spec.dtype))


def narrow_integer_uses(jaxpr: Any, index: int) -> set[Any]:
    """The integer dtypes of under 32 bits to which an operand is converted. JAX lets a value too large wrap round."""
    found = set()
    for equation in jaxpr.eqns:
        for position in (place for place, atom in enumerate(equation.invars) if atom is jaxpr.invars[index]):
            if equation.primitive.name == "jit":
                found |= narrow_integer_uses(equation.params["jaxpr"].jaxpr, position)
            elif equation.primitive.name == "convert_element_type":
                found.add(equation.params["new_dtype"])
    return {dtype for dtype in found if dtype.itemsize < 4 and jax.dtypes.issubdtype(dtype, np.integer)}


def _dtype(aval: Any) -> Any:
    """The dtype of an abstract value, or None for a token."""
    return getattr(aval, "dtype", None)


def _from_wide_operands(closed: Any, are_given: Sequence[bool]) -> list[bool]:
    """Which results are 64 bits wide because an operand, a closed-over tensor or a callback is."""
    wide = {variable for variable, is_given in zip(closed.jaxpr.invars, are_given, strict=True) if is_given}
    constants = zip(closed.jaxpr.constvars, closed.consts, strict=True)
    wide.update(variable for variable, constant in constants if isinstance(constant, Handle | jax.Array))

    def is_wide(atom: Any) -> bool:
        return not isinstance(atom, Literal) and atom in wide and _dtype(atom.aval) in _WIDE

    for equation in closed.jaxpr.eqns:
        name, sources = equation.primitive.name, {atom.aval.dtype for atom in equation.invars if is_wide(atom)}
        if name == "jit":
            found = _from_wide_operands(equation.params["jaxpr"], list(map(is_wide, equation.invars)))
        elif name.endswith("_callback") or sources & _WIDE_FLOATS or (sources and name == "convert_element_type"):
            found = [True] * len(equation.outvars)
        else:  # An integer that is not converted reaches a float only as an index.
            found = [bool(sources) and _dtype(result.aval) in _WIDE_INTEGERS for result in equation.outvars]
        wide.update(result for result, is_found in zip(equation.outvars, found, strict=True) if is_found)
    return list(map(is_wide, closed.jaxpr.outvars))


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _bit_widths(jaxpr: Any) -> list[int]:
    return [each.params["bit_width"] for each in _equations(jaxpr) if each.primitive.name == "random_bits"]


def _is_sampler(equation: Any) -> bool:
    """Whether it draws bits, or calls a function of `jax.random` that does."""
    if equation.primitive.name != "jit":
        return bool(equation.primitive.name == "random_bits")
    inner = equation.params["jaxpr"].jaxpr
    return jax_adapter.is_from_jax_random(inner) and bool(_bit_widths(inner))


def _samplers(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if _is_sampler(equation):
            yield equation
        else:
            for inner in jaxprs_in_params(equation.params):
                yield from _samplers(inner)


def _signature(sampler: Any) -> tuple[Any, ...]:
    return sampler.params.get("name"), [atom.aval.shape for atom in (*sampler.invars, *sampler.outvars)]


def _with_samplers(value: Any, samplers: Iterator[Any]) -> Any:
    """A jaxpr, or any parameter of an equation, with each sampler in it replaced by the next of `samplers`."""
    if isinstance(value, Jaxpr):
        return value.replace(eqns=[new for equation in value.eqns for new in _replaced(equation, samplers)])
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_with_samplers(value.jaxpr, samplers))
    return tuple(_with_samplers(each, samplers) for each in value) if type(value) is tuple else value


def _replaced(equation: Any, samplers: Iterator[Any]) -> list[Any]:
    """Equations with the operands and results of `equation`."""
    if not _is_sampler(equation):
        params = {name: _with_samplers(value, samplers) for name, value in equation.params.items()}
        return [equation.replace(params=params)]
    narrow = next(samplers)
    if _bit_widths(_alone(narrow).jaxpr) == _bit_widths(_alone(equation).jaxpr):
        return [equation]

    def draw(*operands: Any) -> list[Any]:
        return _converted(jaxpr_as_fun(_alone(narrow))(*_converted(operands, narrow.invars)), equation.outvars)

    (call,) = jax.make_jaxpr(jax.jit(draw))(*(atom.aval for atom in equation.invars)).eqns
    return [equation.replace(primitive=call.primitive, params=call.params)]


def _alone(equation: Any) -> Any:
    """A closed jaxpr of this one equation."""
    if equation.primitive.name == "jit":
        return equation.params["jaxpr"]
    return jax.make_jaxpr(lambda key: equation.primitive.bind(key, **equation.params))(equation.invars[0].aval)


def _converted(values: Sequence[Any], atoms: Sequence[Any]) -> list[Any]:
    return converted(values, [atom.aval.dtype for atom in atoms])


def converted(values: Sequence[Any], dtypes: Sequence[Any]) -> list[Any]:
    return [
        value if jax.typeof(value).dtype == dtype else lax.convert_element_type(value, dtype)
        for value, dtype in zip(values, dtypes, strict=True)
    ]
