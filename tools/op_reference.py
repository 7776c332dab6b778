"""The op reference, made from the records: `python -m lazyhlo.tools.op_reference > docs/ops.md`."""

import inspect
import sys
from itertools import groupby

from lazyhlo.ir import dtypes
from lazyhlo.ir import ops as _all_records  # noqa: F401
from lazyhlo.ir.fields import REQUIRED, Enum, Field
from lazyhlo.ir.op import RECORDS, LazyOp
from lazyhlo.ir.operands import OperandGroup
from lazyhlo.ir.ops.collectives import CollectiveOp
from lazyhlo.ir.ops.constraints import describe_dtypes
from lazyhlo.ir.ops.elementwise import ElementwiseOp

_INTRODUCTION = """\
# Op reference

<!-- Generated from ir/ops/ by `python -m lazyhlo.tools.op_reference > docs/ops.md`. Change the records instead. -->

An op is written as its name, its operands, its attributes and its regions. Its result types follow `->`, and may be
left out unless the op is said to declare them.

```mlir
lazy.graph @main(%x: tensor<2x3xf32>, %bias: tensor<3xf32>) {
  %y = lazy.add %x, %bias
  %zero = lazy.constant dense<0.0> : tensor<f32>
  %sum = lazy.reduce %y, %zero {dimensions = [1]} body(%a: tensor<f32>, %b: tensor<f32>) {
    %c = lazy.add %a, %b
    lazy.return %c
  }
  %column = lazy.reshape %sum {shape = [2, 1]} -> tensor<2x1xf32>
  lazy.return %column
}
```

- `lazy.x` is `stablehlo.x`, with the same attributes and constraints, unless its row says otherwise. The members of a
  struct such as `dot_dimension_numbers` are attributes of their own.
- A pass reads an operand or an attribute by the name in its row, as in `op.lhs`. `inputs...` is any number of operands.
- What StableHLO states only in a result type is an attribute here: `shape`, `dtype`, `group_size`. An optional `dtype`
  is the first operand's when it is left out.
- `name = value` gives a default, and `name?` is optional. Strides and dilations that are left out are 1, and padding
  is 0.
- Elementwise ops broadcast their operands as NumPy does. They never promote a dtype.
- An op with effects is never merged, dropped, repeated or reordered.
- An op that is not listed, or a use on quantised or dynamically shaped tensors, is carried by `lazy.opaque`.
- An op's cost is the flops and the transcendental operations that XLA's cost analysis counts for it, added together.
  Batch normalisation, `top_k` and the CHLO functions have estimates, and a `custom_call` counts as nothing.
"""


def render() -> str:
    records = sorted([record for record in RECORDS.values() if _is_ours(record)], key=lambda each: each.__module__)
    lines = [_INTRODUCTION]
    for module, family in groupby(records, key=lambda record: record.__module__):
        lines += [f"## `ir/ops/{module.rpartition('.')[2]}.py`", "", _summary(sys.modules[module]), ""]
        lines += ["| op | operands | attributes | meaning |", "|---|---|---|---|", *map(_row, family), ""]
    return "\n".join(lines)


def _is_ours(record: type[LazyOp]) -> bool:
    return record.__module__.startswith("lazyhlo.ir.ops.")


def _summary(documented: object) -> str:
    return " ".join(inspect.cleandoc(documented.__doc__ or "").partition("\n\n")[0].split())


def _row(record: type[LazyOp]) -> str:
    names = [f"`{place.name}{'...' * isinstance(place, OperandGroup)}`" for place in record.named_operands]
    operands = ", ".join(names) or ("any number" if record.arity is None else "none")
    if issubclass(record, ElementwiseOp):
        operands += "; elementwise" + ("" if record.accepts == dtypes.ALL else f": {describe_dtypes(record.accepts)}")
    meaning = [_summary(record)]
    if record.region_names:
        labels = ", ".join(f"`{label}`" for label in record.region_names)
        meaning.append(f"Regions: {labels}{', repeated' if record.repeats_region else ''}.")
    if record.effectful:
        meaning.append("It has effects if it has a channel." if issubclass(record, CollectiveOp) else "It has effects.")
    if record.counterpart != record.name.replace("lazy.", "stablehlo."):
        meaning.append(f"It is `{record.counterpart}`." if record.counterpart else "It is lazyhlo's own.")
    cells = [f"`{record.name}`", operands, ", ".join(map(_attribute, record.fields)), " ".join(meaning)]
    return f"| {' | '.join(cells)} |"


def _attribute(field: Field) -> str:
    choices = f" ({', '.join(field.choices)})" if isinstance(field, Enum) else ""
    if field.default is REQUIRED or field.default is None:
        return f"`{field.name}{'?' if field.default is None else ''}`{choices}"
    return f"`{field.name} = {field.show(field.default)}`{choices}"


if __name__ == "__main__":
    sys.stdout.write(render())
