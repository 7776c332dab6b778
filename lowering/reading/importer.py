"""StableHLO to lazy. jaxlib parses and verifies the program; each op then becomes its record, or `lazy.opaque`."""

import re
from collections.abc import Iterator
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dense import Dense
from lazyhlo.ir.errors import Error
from lazyhlo.ir.limits import MAX_REGION_DEPTH
from lazyhlo.ir.module import Module
from lazyhlo.ir.op import RECORDS, LazyOp, infer, region_type
from lazyhlo.ir.ops.kernel import KERNEL_MARK
from lazyhlo.ir.ops.memory import KEEP_MARK, PLACEMENT_KEY, PLACEMENT_TARGET
from lazyhlo.ir.text.syntax import read_entries, read_name, show_entries, split_list, unquote
from lazyhlo.ir.types import Foreign, FunctionType, Tensor, Type, show_types, types_of
from lazyhlo.ir.verifier import verify
from lazyhlo.ir.xdsl_adapter import append_op, paused_gc, position_at, set_name
from lazyhlo.lowering import attributes, mlir
from lazyhlo.lowering.reading.diagnosis import HLO_DIALECTS, foreign_dialect
from lazyhlo.lowering.reading.entry import ImportedFunction, assemble_module
from lazyhlo.lowering.reading.generic_form import GenericForm, OpText

_OP = re.compile(r' *(?:(%[^ :]+)(?::([0-9]+))? = )?"([^"]+)"\(([^)]*)\)')
_OPENS_REGION = " ({"
_SEVERAL_BLOCKS = (
    "a function or region with several blocks is not StableHLO; write its branches as stablehlo.if, case or while"
)
_SEVERAL_MODULES = "this is in a module that stands inside or beside another; a program is one module, so keep only one"
# Conversion from HLO leaves these on any op. XLA chooses layouts afresh.
_LAYOUT_HINTS = ("xla_shape", "result_layout", "source_layout")


def import_mlir(module: Any, file: str = "<stablehlo>") -> Module:
    """Import a verified `jaxlib.mlir.ir.Module`, such as `jax.jit(f).lower(x).compiler_ir()`."""
    return import_generic(mlir.generic_text(module), file)


def import_generic(text: str, file: str) -> Module:
    """Import what `mlir.generic_text` gave."""
    with paused_gc():
        module = _Importer(GenericForm(text, file)).read_module()
        verify(module)
    return module


class _Importer:
    def __init__(self, form: GenericForm) -> None:
        self.form = form
        self.lines: Iterator[str] = iter(form.lines)
        self.records = {record.counterpart: record for record in RECORDS.values()}
        self.records |= {"func.return": ops.ReturnOp, "sdy.return": ops.ReturnOp}
        self.values: dict[str, SSAValue] = {}
        self.functions: list[ImportedFunction] = []
        # A program has far fewer distinct op texts than ops.
        self.known: dict[tuple[str, str, tuple[FunctionType, ...]], tuple[Attrs, tuple[Type, ...]]] = {}

    def read_module(self) -> Module:
        next(self.lines)
        block, closing = self.read_block(depth=-1)
        text, location = self.form.split_location(closing.removeprefix("})"))
        others: list[Operation] = [block.detach_op(op) for op in list(block.ops)]
        return assemble_module(self.functions, others, self.form.read_op_text(text).attributes, position_at(location))

    def read_block(self, depth: int) -> tuple[Block, str]:
        """Read up to the line that closes the region, and give that line too."""
        block = Block()
        for line in self.lines:
            if match := _OP.match(line):
                self.read_op(match, line[match.end() :], block, depth)
                continue
            line = line.lstrip()
            if line.startswith("}"):
                return block, line
            if not line.startswith("^bb0"):
                # A label has no location, but the next op without regions has one on its own line.
                following = next(each for each in self.lines if _OP.match(each) and not each.endswith(_OPENS_REGION))
                raise Error(_SEVERAL_BLOCKS, position_at(self.form.split_location(following)[1]))
            arguments = self.form.read_block_arguments(line)
            block = Block(arg_types=[type_.attr for type_, _ in arguments.values()])
            # JAX names the arguments of an op's region after the op.
            for value, (_, path) in zip(block.args, arguments.values() if depth == 0 else (), strict=False):
                set_name(value, path or None)
            self.values.update(zip(arguments, block.args, strict=True))
        raise AssertionError("MLIR closes every region")

    def read_op(self, match: re.Match[str], text: str, block: Block, depth: int) -> None:
        result_name, result_count, name, operand_names = match.groups()
        regions: list[Region] = []
        if text.endswith(_OPENS_REGION):
            if depth >= MAX_REGION_DEPTH:
                raise Error(f"{self.form.file} nests regions deeper than the limit of {MAX_REGION_DEPTH}")
            closing = "}, {"
            while closing == "}, {":
                body, closing = self.read_block(depth + 1)
                regions.append(Region(body))
            text = text.removesuffix(_OPENS_REGION) + closing.removeprefix("})")
        text, location = self.form.split_location(text)
        try:
            if name == "func.func" and depth < 0:
                self.add_function(text, regions[0], location)
                return
            if text.startswith("[^"):
                raise Error(f"{name} jumps to another block: {_SEVERAL_BLOCKS}")
            if regions and (depth < 0 or name.partition(".")[0] not in HLO_DIALECTS):
                is_nested = name in ("builtin.module", "func.func")
                raise Error(_SEVERAL_MODULES if is_nested else foreign_dialect(name.partition(".")[0]))
            if regions and name == "stablehlo.composite":
                name, text, regions = self.unwrap_composite(text, regions)
            operands = [*map(self.values.__getitem__, operand_names.split(", "))] if operand_names else []
            key = (name, text, tuple(map(region_type, regions)) if regions else ())
            attrs, result_types = self.known.get(key) or self.known.setdefault(
                key, self.recognise(name, self.form.read_op_text(text), types_of(operands), key[2])
            )
        except KeyError:
            raise Error(f"an operand of {name} is used before its definition", position_at(location)) from None
        except Error as error:
            raise Error(error.message, position_at(location)) from None
        op = attrs.record.make(operands, attrs, result_types, regions, location)
        append_op(block, op)
        if result_count:
            self.values.update({f"{result_name}#{index}": result for index, result in enumerate(op.results)})
        elif result_name:
            self.values[result_name] = next(iter(op.results))

    def unwrap_composite(self, text: str, regions: list[Region]) -> tuple[str, str, list[Region]]:
        """The op that a composite with regions names, or else a call of its decomposition. XLA refuses the form."""
        texts, results = self.form.read_op_text(text)
        name, types = unquote(texts["name"]), f" : () -> ({show_types(results)})"
        if name in self.records:
            return name, f" {texts.get('composite_attributes', '{}')}{types}", regions
        for region in regions:
            region.drop_all_references()
        return "func.call", f" {{callee = {texts['decomposition']}}}{types}", []

    def add_function(self, text: str, region: Region, location: LocationAttr) -> None:
        texts = self.form.read_op_text(text).attributes
        name, body = read_name(texts["sym_name"]), region.detach_block(0)
        if body.last_op is None:
            raise Error(f"@{name} is declared without a body")
        self.functions.append(ImportedFunction(name, body, texts, location))

    def recognise(
        self, name: str, op: OpText, operands: tuple[Type, ...], regions: tuple[FunctionType, ...]
    ) -> tuple[Attrs, tuple[Type, ...]]:
        texts, results = op
        value = texts.get("value", "")
        if name == "stablehlo.constant" and value.startswith("dense_resource<") and isinstance(results[0], Tensor):
            dense = Dense.from_bytes(results[0], self.form.blob(value[len("dense_resource<") : value.index(">")]))
            return Attrs.of(ops.ConstantOp, {"value": dense}, [e for e in texts.items() if e[0] != "value"]), results
        # It repeats the mesh for older readers, and jaxlib writes it again when they need it.
        texts.pop("stablehlo.mesh", None)
        texts = {key: self.form.inline_blobs(text) for key, text in texts.items()}
        attrs = _as_record(self.records[name], texts, operands, results, regions) if name in self.records else None
        if attrs is None:
            return Attrs.of(ops.OpaqueOp, {"op_name": name}, texts.items()), results
        return _custom_call_meaning(attrs, operands, results) if attrs.record is ops.CustomCallOp else attrs, results


def _as_record(
    record: type[LazyOp],
    texts: dict[str, str],
    operands: tuple[Type, ...],
    results: tuple[Type, ...],
    regions: tuple[FunctionType, ...],
) -> Attrs | None:
    """Describe an op by its record, or give None for a use that the record lacks, such as one on dynamic shapes."""
    if not record.keeps_any_attribute:
        texts = {name: text for name, text in texts.items() if name not in _LAYOUT_HINTS}
    try:
        attrs = attributes.from_mlir(record, texts, operands, results)
    except (Error, ValueError, AttributeError, IndexError):
        return None
    if not record.keeps_any_attribute and any("." not in name for name, _ in attrs.extra):
        return None
    try:
        inferred = results if record.callee else infer(attrs, operands, regions)
    except Error:
        types = [*operands, *results, *(type_ for region in regions for side in region for type_ in side)]
        # StableHLO's verifier lets through some ops that break the specification, and XLA aborts on them.
        if not any(isinstance(type_, Foreign) for type_ in types):
            raise
        return None
    return attrs if inferred in (None, results) else None


def _custom_call_meaning(attrs: Attrs, operands: tuple[Type, ...], results: tuple[Type, ...]) -> Attrs:
    """Recover the transfer or the kernel that a custom call stands for, which is how they travel in StableHLO."""
    extra = dict(attrs.extra)
    if extra.pop(KERNEL_MARK, None) is not None:
        return Attrs.of(ops.KernelOp, {"kernel": attrs.call_target_name}, extra.items())
    if attrs.call_target_name != PLACEMENT_TARGET:
        return attrs
    frontend = read_entries(split_list(extra.pop("mhlo.frontend_attributes", "{}"), "{"))
    if PLACEMENT_KEY not in frontend or len(operands) != 1 or operands != results:
        raise Error(f"{PLACEMENT_TARGET} needs one operand, a result of its type, and {PLACEMENT_KEY}")
    fields = {"space": unquote(frontend.pop(PLACEMENT_KEY)), "keep": extra.pop(KEEP_MARK, None) is not None}
    if frontend:
        extra["mhlo.frontend_attributes"] = show_entries(list(frontend.items())).lstrip()
    return Attrs.of(ops.TransferOp, fields, [(name, text) for name, text in extra.items() if "." in name])
