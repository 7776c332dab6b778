"""A module as it was before a pass. Saving one costs a fraction of a copy, which is made only if the pass fails."""

from itertools import chain
from operator import attrgetter
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from lazyhlo.ir.module import Module, graph_of, walk
from lazyhlo.ir.xdsl_adapter import append_op, name_of, new_op, set_name, type_attr_of
from lazyhlo.passes.framework.adoption import wiring_of

_properties, _attributes, _first_use = map(attrgetter, ("properties", "attributes", "first_use"))


class SavedModule:
    def __init__(self, module: ModuleOp) -> None:
        self.module, self.top = module, module.body.block
        self.wiring = wiring_of(module)
        self.ops = list(self.wiring)
        self.blocks = {region: (region.block, region.block.args) for op in self.ops for region in op.regions}
        self.values: list[SSAValue] = [
            *chain.from_iterable(map(attrgetter("results"), self.ops)),
            *chain.from_iterable(arguments for _, arguments in self.blocks.values()),
        ]
        self.types = list(map(type_attr_of, self.values))
        # A new op shows here even if it was never inserted: it becomes the first use of its operands.
        self.first_uses = list(map(_first_use, self.values))
        self.fields, self.properties, self.attributes = (
            list(map(dict.copy, map(part, self.ops))) for part in (vars, _properties, _attributes)
        )
        self.interface = graph_of(module).body.args, graph_of(module).returned
        self.module_attributes = dict(module.attributes)

    def is_unchanged(self) -> bool:
        return (
            walk(self.module) == self.ops
            and list(map(vars, self.ops)) == self.fields
            and list(map(_properties, self.ops)) == self.properties
            and list(map(_attributes, self.ops)) == self.attributes
            and list(map(type_attr_of, self.values)) == self.types
            and list(map(_first_use, self.values)) == self.first_uses
            and all(
                list(region.blocks) == [block] and block.args == arguments
                for region, (block, arguments) in self.blocks.items()
            )
            and self.module.attributes == self.module_attributes
        )

    def restore(self) -> Module:
        """A new module like the one that was saved, whatever has happened to that since."""
        module, types = Module([], self.module_attributes), dict(zip(self.values, self.types, strict=True))
        copies: dict[Any, Any] = {self.top: module.body.block}
        for op, fields, properties in zip(self.ops, self.fields, self.properties, strict=True):
            regions, results = [], fields["results"]
            for block, arguments in map(self.blocks.__getitem__, fields.get("regions", ())):
                copies[block] = Block(arg_types=[types[argument] for argument in arguments])
                copies.update(zip(arguments, copies[block].args, strict=True))
                regions.append(Region(copies[block]))
            operands, result_types = [copies[value] for value in self.wiring[op]], [types[value] for value in results]
            copy = new_op(type(op), operands, result_types, dict(properties), regions, fields["location"])
            copies.update(zip(results, copy.results, strict=True))
            append_op(copies[fields["parent"]], copy)
        for value in self.values:
            set_name(copies[value], name_of(value))
        return module
