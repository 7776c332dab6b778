"""One use of an op, written on one line, and the programs that are made from it.

    reduce 2x3xf32, f32 {dimensions = [1]} | f32, f32 -> f32 => 2xf32

That is the op, its operand types, its attributes, each region's type after a `|`, and the result types. An invalid
use ends with `!!` and a part of the message in place of `=>` and the results.
"""

import re
from dataclasses import dataclass

from lazyhlo.ir import ops as _all_records  # noqa: F401
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.op import RECORDS, infer
from lazyhlo.ir.text.syntax import read_entries, show_entries, split_list
from lazyhlo.ir.types import TOKEN, FunctionType, Tensor, Type, parse_type, show_types
from lazyhlo.lowering.attributes import to_mlir

_LINE = re.compile(r"(\w+) ?([^{|]*?) ?(\{.*\})?((?: ?\|[^|]*?)*) ?(=>|!!) ?(.*)")
_PREDICATE = Tensor((), "i1")
_SHORT_NAMES = {"c64": "complex<f32>", "c128": "complex<f64>"}


def read_types(text):
    text = re.sub(r"c64|c128", lambda match: _SHORT_NAMES[match[0]], text)
    return tuple(
        TOKEN if item == "token" else parse_type(item if item.startswith(("tuple", "!")) else f"tensor<{item}>")
        for item in split_list(f"[{text}]")
    )


@dataclass(frozen=True)
class Example:
    attrs: Attrs
    operands: tuple[Type, ...]
    regions: tuple[FunctionType, ...]
    results: tuple[Type, ...]
    message: str | None = None

    @staticmethod
    def read(line):
        name, operands, entries, regions, mark, outcome = _LINE.fullmatch(line).groups()
        return Example(
            Attrs.read(RECORDS[f"lazy.{name}"], read_entries(split_list(entries or "{}", "{"))),
            read_types(operands),
            tuple(FunctionType(*map(read_types, region.split("->"))) for region in regions.split("|")[1:]),
            read_types(outcome) if mark == "=>" else (),
            outcome if mark == "!!" else None,
        )

    @property
    def record(self):
        return self.attrs.record

    def infer(self):
        return infer(self.attrs, self.operands, self.regions)

    def __str__(self):
        regions = "".join(f" | {show_types(inputs)} -> {show_types(outputs)}" for inputs, outputs in self.regions)
        return f"{self.attrs} on ({show_types(self.operands)}){regions} => ({show_types(self.results)})"

    def lazy_text(self, *, declare=True):
        """A graph that applies the op to its parameters, or a function if those cannot be a graph's."""
        record, entries = self.record, dict(self.attrs.entries())
        operands = ", ".join(_names("p", self.operands))
        if record.lead:
            operands = entries.pop(record.lead) + ("" if record.arity == 0 else f"({operands})")
        results = ", ".join(_names("r", self.results))
        line = f"{results}{' = ' * bool(results)}{record.name} {operands}{show_entries(list(entries.items()))}"
        line += f" -> ({show_types(self.results)})" if declare else ""
        functions = ""
        for index, region in enumerate(self.regions):
            body = f"({_declare('a', region.inputs)}) {{\n{_body(region, _lazy_op)}\n}}"
            if record.callee:
                functions = f"lazy.func @{getattr(self.attrs, record.callee)}{body}\n"
            else:
                line += f" {record.region_names[0 if record.repeats_region else index]}{body}"
        rest = f"({_declare('p', self.operands)}) {{\n{line}\nlazy.return {results}\n}}\n"
        if all(isinstance(type_, Tensor) for type_ in self.operands + self.results):
            return f"{functions}lazy.graph @main{rest}"
        return f"{functions}lazy.func @use{rest}lazy.graph @main() {{\nlazy.return\n}}\n"

    def stablehlo_text(self, results):
        """The same with the given result types, without consulting the rule."""
        functions, regions = "", ""
        if self.record.callee:
            (region,) = self.regions
            body = _body(region, _generic_op).replace("stablehlo.return", "func.return")
            head = f"@{getattr(self.attrs, self.record.callee)}({_declare('a', region.inputs)})"
            functions = f"func.func private {head} -> ({show_types(region.outputs)}) {{\n{body}\n}}\n"
        elif self.regions:
            blocks = [f"{{^bb0({_declare('a', each.inputs)}):\n{_body(each, _generic_op)}\n}}" for each in self.regions]
            regions = f" ({', '.join(blocks)})"
        op = f'"{self.record.counterpart}"({", ".join(_names("p", self.operands))}){regions}'
        op += f"{show_entries(to_mlir(self.attrs))} : ({show_types(self.operands)}) -> ({', '.join(map(str, results))})"
        defines = f"%r:{len(results)} = " if results else ""
        return f"{functions}func.func @main({_declare('p', self.operands)}) {{\n{defines}{op}\nreturn\n}}\n"


def _names(prefix, types):
    return [f"%{prefix}{index}" for index in range(len(types))]


def _declare(prefix, types):
    return ", ".join(f"{name}: {type_}" for name, type_ in zip(_names(prefix, types), types, strict=True))


def _body(region, write_op):
    """Some code of the region's type: a maximum or a comparison where the arguments allow one."""
    arguments = list(zip(_names("a", region.inputs), region.inputs, strict=True))
    lines, returned = [], []
    for name, output in zip(_names("b", region.outputs), region.outputs, strict=True):
        alike = [argument for argument in arguments if argument[1] is output]
        pair = [type_ for _, type_ in arguments[:2] if isinstance(type_, Tensor) and not type_.rank]
        if len(alike) > 1 and isinstance(output, Tensor):
            lines.append(write_op(name, "maximum", alike[:2], {}, output))
        elif alike:
            name = alike[0][0]
        elif output is _PREDICATE and len(pair) == 2 and pair[0] is pair[1]:
            lines.append(write_op(name, "compare", arguments[:2], {"comparison_direction": "NE"}, output))
        else:
            zero = "(0.0, 0.0)" if "complex" in output.dtype else "0.0" if "f" in output.dtype else "0"
            lines.append(write_op(name, "constant", [], {"value": f"dense<{zero}> : {output}"}, output))
        returned.append((name, output))
    return "\n".join([*lines, write_op(None, "return", returned, {}, None)])


def _lazy_op(name, op, operands, entries, result):
    attributes = entries.get("value") or show_entries(list(entries.items()))
    return f"{f'{name} = ' if name else ''}lazy.{op} {', '.join(name for name, _ in operands)}{attributes}"


def _generic_op(name, op, operands, entries, result):
    attributes = show_entries(to_mlir(Attrs.read(RECORDS[f"lazy.{op}"], entries)))
    types = f"({show_types(type_ for _, type_ in operands)}) -> ({result or ''})"
    call = f'"stablehlo.{op}"({", ".join(name for name, _ in operands)})'
    return f"{f'{name} = ' if name else ''}{call}{attributes} : {types}"
