"""The graph, folded by scope, cut into parts that fit a screen, and laid out by Graphviz."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import excerpt
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.module import functions_of, graph_of, walk
from lazyhlo.ir.names import scope_of
from lazyhlo.ir.result_spaces import result_ports, stated_space
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.text.printer import value_names
from lazyhlo.ir.types import show_types, type_of, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of
from lazyhlo.passes.analysis.tasks import reads_of
from lazyhlo.passes.framework.matching import splat_of
from lazyhlo.tools.page.scopes import enclosing_scopes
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
    """`parameter`, `op`, `result`, or `scope` for the box that all the ops of one are folded into."""
    names: str
    label: str
    types: str
    memory: str = DEVICE
    detail: str = ""
    op: Any = None
    sources: list[int] = field(default_factory=list)
    reuses: int | None = None
    part: int | None = None
    scope: str = ""
    opens: int | None = None
    """The first part of a folded scope."""


class _Part(NamedTuple):
    title: str
    members: list[int]
    edges: list[tuple[int, int]]


def describe_diagram(module: ModuleOp, summaries: Mapping[str, str], intern: Callable[[str], int]) -> dict[str, Any]:
    """The graph's nodes and laid-out parts, for the page's script.

    `summaries` has the line under each scope's name, and `intern` gives the number for a text.
    """
    diagram = _Diagram(graph_of(module), summaries)
    for function in sorted(functions_of(module).values(), key=lambda function: function is not diagram.graph):
        diagram.add_function(function)
    nodes = []
    for node in diagram.nodes:
        position = position_of(node.op)
        source = source_line(position) if position and not position.file.endswith(".mlir") else None
        texts = [node.kind, node.names, node.label, node.types, node.memory, node.detail]
        texts += [position.file if position else "", excerpt((source or "").strip(), 200), node.scope]
        nodes.append([*map(intern, texts), position.line if position else 0, node.part, node.sources, node.opens])
    parts = [{"title": part.title, **_lay_out(diagram.nodes, part)} for part in diagram.parts]
    return {"nodes": nodes, "parts": parts}


class _Diagram:
    def __init__(self, graph: GraphOp, summaries: Mapping[str, str]) -> None:
        self.graph, self.summaries = graph, summaries
        self.nodes: list[_Node] = []
        self.parts: list[_Part] = []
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
        views, boxes = self.fold(groups)
        readers = defaultdict[int, set[str]](set)
        for index in own:
            for source in self.nodes[index].sources:
                readers[source].add(self.nodes[index].scope)
        edges = self.edges([index for group in groups for index in group], boxes, readers)
        for scope, view in views.items():
            starts, name = range(0, len(view), OPS_IN_A_PART), f"{title}, {scope}" if scope else title
            if scope:
                self.nodes[boxes[scope]].opens = len(self.parts)
            for number, start in enumerate(starts, 1):
                members = [index for group in view[start : start + OPS_IN_A_PART] for index in group]
                read = [source for member in members for source in self.nodes[member].sources]
                for index in [*members, *(source for source in read if self.nodes[source].kind == "parameter")]:
                    if self.nodes[index].part is None or index in members:
                        self.nodes[index].part = len(self.parts)
                drawn = [(source, index) for index in members for source in [*edges[index]][:_MOST_SOURCES_DRAWN]]
                self.parts.append(
                    _Part(f"{name}, part {number} of {len(starts)}" if len(starts) > 1 else name, members, drawn)
                )

    def fold(self, groups: list[list[int]]) -> tuple[dict[str, list[list[int]]], dict[str, int]]:
        """Give what each scope shows, which is a box for each scope within it and then its own ops, and those boxes."""
        views: dict[str, list[list[int]]] = {"": []}
        boxes: dict[str, int] = {}
        for group in groups:
            for scope in enclosing_scopes(self.nodes[group[0]].scope):
                if scope not in boxes:
                    outer, _, name = scope.rpartition("/")
                    boxes[scope] = self.add(_Node("scope", "", name, self.summaries.get(scope, ""), scope=scope))
                    views[outer].append([boxes[scope]])
                    views[scope] = []
        for group in groups:
            scope = self.nodes[group[0]].scope
            views[scope].append(group)
            for result in group[1:]:
                self.nodes[result].scope = scope
        order = {scope: index for index, scope in enumerate(views)}
        return dict(sorted(views.items(), key=lambda item: [*map(order.get, enclosing_scopes(item[0]))])), boxes  # type: ignore[arg-type,return-value]

    def edges(
        self, targets: list[int], boxes: Mapping[str, int], readers: Mapping[int, set[str]]
    ) -> dict[int, dict[int, None]]:
        """The arrows into each node and box, from what stands for their sources in the view that shows it."""
        edges = defaultdict[int, dict[int, None]](dict)
        for target in targets:
            scopes = enclosing_scopes(self.nodes[target].scope)
            for source in self.nodes[target].sources:
                node, from_scopes = self.nodes[source], enclosing_scopes(self.nodes[source].scope)
                shared = sum(left == right for left, right in zip(scopes, from_scopes, strict=False))
                start = boxes.get(from_scopes[shared], source) if shared < len(from_scopes) else source
                # Equal constants are merged, which would tie every layer to the first.
                if node.scope != self.nodes[target].scope and _is_filler(node):
                    continue
                is_hidden = node.kind == "parameter" and len(readers[source]) == 1  # A box hides its own weights.
                for end in [*(() if is_hidden else map(boxes.__getitem__, scopes[shared:])), target]:
                    edges[end][start] = None
        return edges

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
        return _Node(
            "op", names, label, show_types(types_of(op.results)), memory, detail, op, sources, scope=scope_of(op)
        )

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


def _lay_out(nodes: Sequence[_Node], part: _Part) -> dict[str, Any]:
    """Place one part's boxes and arrows. Graphviz gets only the boxes' sizes, and none of the user's text."""
    import pygraphviz

    members, edges = part.members, [(source, target, False) for source, target in part.edges]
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
    # The end of a path says more than its start.
    name = node.names if len(node.names) <= 28 else f"...{node.names[-28:]}"
    types = node.types.replace("tensor<", "").replace(">", "")
    return f"{name} {excerpt(node.label, 36)}".strip(), excerpt(types, 36) + place


def _is_filler(node: _Node) -> bool:
    return node.op is not None and len(node.op.results) == 1 and splat_of(node.op.results[0]) is not None
