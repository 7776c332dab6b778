"""The graph, cut into parts that fit a screen and laid out by Graphviz. One picture of 10,000 ops shows nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import excerpt
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.module import functions_of, graph_of, walk
from lazyhlo.ir.result_spaces import result_ports, stated_space
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.text.printer import value_names
from lazyhlo.ir.types import show_types, type_of, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of
from lazyhlo.passes.analysis.tasks import reads_of
from lazyhlo.tools.page.source_lines import source_line

OPS_IN_A_PART = 24
# The page lists the rest beside the picture.
_MOST_SOURCES_DRAWN = 16
# In points, for the page's 11px monospace font.
_CHARACTER_WIDTH, _NODE_HEIGHT, _POINTS_PER_INCH = 6.7, 34, 72
_WITH_BODIES = (ops.WhileOp, ops.IfOp, ops.CaseOp, ops.ManualComputationOp)


@dataclass
class _Node:
    kind: str
    """`parameter`, `op` or `result`."""
    names: str
    label: str
    types: str
    memory: str = DEVICE
    detail: str = ""
    op: Any = None
    sources: list[int] = field(default_factory=list)
    reuses: int | None = None
    part: int | None = None


def describe_diagram(module: ModuleOp, intern: Callable[[str], int]) -> dict[str, Any]:
    """The graph's nodes and laid-out parts, for the page's script. `intern` gives the number for a text."""
    diagram = _Diagram(graph_of(module))
    for function in sorted(functions_of(module).values(), key=lambda function: function is not diagram.graph):
        diagram.add_function(function)
    nodes = []
    for node in diagram.nodes:
        position = position_of(node.op)
        source = source_line(position) if position and not position.file.endswith(".mlir") else None
        texts = [node.kind, node.names, node.label, node.types, node.memory, node.detail]
        texts += [position.file if position else "", excerpt((source or "").strip(), 200)]
        nodes.append([*map(intern, texts), position.line if position else 0, node.part, node.sources])
    parts = [{"title": title, **_lay_out(diagram.nodes, members)} for title, members in diagram.parts]
    return {"nodes": nodes, "parts": parts}


class _Diagram:
    def __init__(self, graph: GraphOp) -> None:
        self.graph = graph
        self.nodes: list[_Node] = []
        self.parts: list[tuple[str, list[int]]] = []
        self.node_of: dict[SSAValue, int] = {}
        self.names: dict[SSAValue, str] = {}

    def add_function(self, function: FunctionOp) -> None:
        self.names = value_names(function)
        self.add_block(function.body, f"@{function.sym_name}")
        for op in walk(function):
            if isinstance(op, _WITH_BODIES) and all(value in self.node_of for value in reads_of(op)):
                owner = f"{self.names[op.results[0]]} = {op.name}" if op.results else op.name
                for index, region in enumerate(op.regions):
                    label = op.region_names[min(index, len(op.region_names) - 1)]
                    self.add_block(region.block, f"@{function.sym_name}, {label} of {owner}")

    def add(self, node: _Node, values: Sequence[SSAValue] = ()) -> int:
        self.node_of.update(dict.fromkeys(values, len(self.nodes)))
        self.nodes.append(node)
        return len(self.nodes) - 1

    def add_block(self, block: Block, title: str) -> None:
        *body, terminator = ops_of(block)
        parameters = [self.add(self.parameter_node(argument), [argument]) for argument in block.args]
        own = [self.add(self.op_node(op), op.results) for op in body]
        results = defaultdict(list)
        for node in self.result_nodes(block, terminator):
            results[node.sources[0]].append(self.add(node))
        # A result stands with the op that computes it, and a parameter with each op that reads it.
        groups = [[index, *(results.pop(index) if 0 < len(results.get(index, ())) <= 4 else ())] for index in own]
        groups += [[index] for index in sorted(index for others in results.values() for index in others)]
        groups += [[index] for index, value in zip(parameters, block.args, strict=True) if value.first_use is None]
        starts = range(0, len(groups), OPS_IN_A_PART)
        for number, start in enumerate(starts, 1):
            members = [index for group in groups[start : start + OPS_IN_A_PART] for index in group]
            for index in [*members, *(source for member in members for source in self.nodes[member].sources)]:
                if self.nodes[index].part is None:
                    self.nodes[index].part = len(self.parts)
            self.parts.append((f"{title}, part {number} of {len(starts)}" if len(starts) > 1 else title, members))

    def parameter_node(self, argument: BlockArgument) -> _Node:
        port = self.graph.signature.parameters[argument.index] if argument.block is self.graph.body else None
        label, detail = "donated" if port and port.donatable else "parameter", str(port or "").strip()
        memory = stated_space(argument, self.graph)
        return _Node("parameter", self.names[argument], label, type_of(argument).text, memory, detail)

    def op_node(self, op: Any) -> _Node:
        label = op.name.removeprefix("lazy.") + (f" @{getattr(op.attrs, op.callee)}" if op.callee else "")
        names = ", ".join(self.names[result] for result in op.results)
        memory = stated_space(op.results[0], self.graph) if op.results else DEVICE
        sources = list({self.node_of[value]: None for value in reads_of(op) if value in self.node_of})
        detail = excerpt(repr(op.attrs).removeprefix(op.name).strip(), 300)
        return _Node("op", names, label, show_types(types_of(op.results)), memory, detail, op, sources)

    def result_nodes(self, block: Block, terminator: Any) -> Iterator[_Node]:
        is_graph = block is self.graph.body
        ports = result_ports(self.graph) if is_graph else ()
        donors = {port.alias: index for index, port in enumerate(self.graph.signature.parameters)} if is_graph else {}
        for index, value in enumerate(operands_of(terminator)):
            node = _Node("result", "", f"result {index}", type_of(value).text, sources=[self.node_of[value]])
            if is_graph:
                node.memory, node.detail = ports[index].memory or DEVICE, str(ports[index]).strip()
            if index in donors:
                node.reuses = self.node_of[block.args[donors[index]]]
                node.label += f" reuses {self.nodes[node.reuses].names}"
            yield node


def _lay_out(nodes: Sequence[_Node], members: Sequence[int]) -> dict[str, Any]:
    """Place one part's boxes and arrows. Graphviz gets only the boxes' sizes, and none of the user's text."""
    import pygraphviz

    edges = [(source, index, False) for index in members for source in nodes[index].sources[:_MOST_SOURCES_DRAWN]]
    edges += [(donor, index, True) for index in members if (donor := nodes[index].reuses) is not None]
    captions = {index: _caption(nodes[index]) for index in [*members, *(source for source, _, _ in edges)]}
    widths = {index: round(max(map(len, lines)) * _CHARACTER_WIDTH) + 14 for index, lines in captions.items()}
    text = [
        "digraph { ranksep=0.3; nodesep=0.15; nslimit=4; mclimit=0.5;",
        f'node [shape=box, fixedsize=true, label="", height={_NODE_HEIGHT / _POINTS_PER_INCH}]; edge [dir=none];',
        *(f"{index} [width={width / _POINTS_PER_INCH}];" for index, width in widths.items()),
        *(f"{source} -> {target} [id={int(is_alias)}];" for source, target, is_alias in edges),
        "}",
    ]
    layout = pygraphviz.AGraph(string="\n".join(text))
    layout.layout("dot")
    width, height = (round(float(number)) for number in layout.graph_attr["bb"].split(",")[2:])

    def points(text: str) -> list[int]:
        pairs = [point.split(",") for point in text.replace("\\\n", "").split()]
        return [number for x, y in pairs for number in (round(float(x)), height - round(float(y)))]

    boxes = [[index, *points(layout.get_node(index).attr["pos"]), widths[index]] for index in captions]
    curves = [[int(edge.attr["id"]), *points(edge.attr["pos"])] for edge in layout.edges()]
    layout.close()
    return {"width": width, "height": height, "boxes": boxes, "curves": curves}


def _caption(node: _Node) -> tuple[str, str]:
    """The two lines in a node's box, as the page's script writes them."""
    place = "" if node.memory == DEVICE else f" in {node.memory}"
    types = node.types.replace("tensor<", "").replace(">", "")
    return f"{excerpt(node.names, 20)} {excerpt(node.label, 36)}".strip(), excerpt(types, 28) + place
