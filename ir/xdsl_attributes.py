"""An op's fields as xDSL's own attributes, which is how a PDL pattern and the generic form read and write them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, BytesAttr, DenseIntOrFPElementsAttr, IntegerAttr, StringAttr
from xdsl.ir import Attribute
from xdsl.parser import Parser

from lazyhlo.ir import dtypes
from lazyhlo.ir.dense import Dense
from lazyhlo.ir.errors import Error
from lazyhlo.ir.fields import (
    Bool,
    Elements,
    Field,
    Float32,
    FromResult,
    Int,
    IntRows,
    Ints,
    ResultDtype,
    String,
    Symbol,
)
from lazyhlo.ir.types import Tensor, Type, from_attr

# StableHLO spells these as builtin attributes. Any other kind is a string that holds its lazy text, such as "LT".
_BUILTIN = (Bool, Elements, Float32, Int, IntRows, Ints, ResultDtype, String, Symbol)


def to_attribute(field: Field, value: Any) -> Attribute:
    if isinstance(value, Dense) and dtypes.BITS[value.type.dtype] >= 8:
        # From its bytes, because xDSL's parser misreads infinities and NaN.
        return DenseIntOrFPElementsAttr(value.type.attr, BytesAttr(value.to_array().tobytes()))  # type: ignore[arg-type]
    if not isinstance(field, _BUILTIN) or (isinstance(field, IntRows) and isinstance(value, str)):
        return StringAttr(field.show(value))
    return Parser(Context(), replace(field, within=None).to_mlir(value)).parse_attribute()


def field_values(
    fields: Sequence[Field], given: Mapping[str, Attribute], operands: Sequence[Type], results: Sequence[Type]
) -> dict[str, Any]:
    """The value of each field that is `given`. As in StableHLO, a `shape` or a `dtype` may follow from the results."""
    values = {}
    for field in fields:
        try:
            if field.name in given:
                values[field.name] = _from_attribute(field, given[field.name])
            elif (
                isinstance(field, FromResult) and results and all(isinstance(t, Tensor) for t in (*operands, *results))
            ):
                values[field.name] = field.from_types(operands, results)
        except (Error, IndexError, ValueError) as error:
            raise Error(f"the attribute '{field.name}': {error}") from None
    return values


def _from_attribute(field: Field, attribute: Attribute) -> Any:
    if isinstance(attribute, StringAttr):
        return attribute.data if isinstance(field, String | Symbol) else field.read(attribute.data)
    if isinstance(field, Elements) and isinstance(attribute, DenseIntOrFPElementsAttr):
        type_ = from_attr(attribute.type)
        if isinstance(type_, Tensor):
            return Dense.from_bytes(type_, attribute.data.data)
    if isinstance(field, Ints) and isinstance(attribute, ArrayAttr):
        return [item.value.data if isinstance(item, IntegerAttr) else item for item in attribute]
    return replace(field, within=None).from_mlir(str(attribute))
