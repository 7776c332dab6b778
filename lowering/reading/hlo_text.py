"""XLA's HLO text, as its dumps and bug reports give it. jaxlib's converter turns it into StableHLO."""

import re
from bisect import bisect_left
from functools import cache
from typing import NamedTuple

from lazyhlo.ir.errors import Error, Position, excerpt
from lazyhlo.ir.text.cursor import Cursor
from lazyhlo.ir.text.syntax import STRING
from lazyhlo.lowering.reading import child_reader

USE_EARLIER_DUMP = "load the dump whose name ends in before_optimizations.txt"
_SKIPPED = rf"{STRING}|//[^\n]*+|/\*(?s:.*?)\*/"
# Both say which Python made an instruction, in a form that differs between versions of XLA.
_PROVENANCE = re.compile(
    rf"{_SKIPPED}|(?P<metadata>,\s*+metadata=\{{(?:{STRING}|[^{{}}\"]|\{{[^{{}}]*+\}})*+\}})"
    r"|(?P<table>^(?:FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*+(?:\n[0-9]++ [\"{][^\n]*+)*+)",
    re.MULTILINE,
)
_NAMED_MAIN = re.compile(rf"{_SKIPPED}|(?<![\w.-])(main)(?![\w.-])")
_TOKEN = re.compile(
    rf"{_SKIPPED}|(?P<elided>\{{\s*+\.\.\.\s*+\}})|(?P<opcode>(?<=[\s\]}})])[a-z][a-z0-9-]*+\()|[({{]|(?P<close>[)}}])"
)
_HEADER = re.compile(r"^[ \t]*+HloModule\s.*", re.MULTILINE)
_SIGNATURE = re.compile(r"\((?:[\w.-]++:|\)\s*+->).*(?=\{[ \t]*+$)", re.MULTILINE)
_PARTITIONED = re.compile(
    r"^[ \t]*+(?:HloModule\s(?=.*\bis_scheduled=true).*\bnum_partitions=(?!1\b)|ENTRY\s++\S*_spmd\b)", re.MULTILINE
)
_SYNTAX_ERROR = re.compile(r"was parsing ([0-9]+):([0-9]+): error: (?!cannot parse as an instruction name)(.*)")
_BEFORE_THE_REASON = re.compile(r".*?\berror: |[A-Z_]+: ")
_POSITION_AS_NAME = re.compile(r'loc\("([0-9]+:[0-9]+)"\)')
_CRASH = "XLA's reader crashed on it, as it does on wrong shapes, tuple indices and parameter numbers"


class _Instruction(NamedTuple):
    position: Position
    is_parameter: bool
    line_start: int
    operands_end: int


def hlo_to_generic_text(text: str, file: str) -> str:
    """Convert HLO text to StableHLO in MLIR's generic form. Each op's location is its place in `text`."""
    # Every character keeps its place. The entry becomes @main, so no other computation may have that name.
    text = _PROVENANCE.sub(lambda match: _spaces(match) if match.lastgroup else match[0], text)
    text = _NAMED_MAIN.sub(lambda match: "ma_n" if match[1] else match[0], text)
    _check_header(text, file)
    computations = _computations(text, file)
    pieces, kept_to = [], 0
    for instructions in computations.values():
        for (_, line, column), _, _, end in instructions:
            pieces += [text[kept_to:end], f', metadata={{op_name="{line}:{column}"}}']
            kept_to = end
    is_converted, answer = child_reader.convert_hlo("".join([*pieces, text[kept_to:]]))
    if not is_converted:
        raise _located_error(text, file, computations)
    return _POSITION_AS_NAME.sub(r'loc("-":\1)', answer)


def _check_header(text: str, file: str) -> None:
    cursor = Cursor(text, file)
    starts = [match.start() for match in _HEADER.finditer(text)]
    if starts and cursor.offset < starts[0]:
        raise Error("only comments can stand before HloModule; delete this text", cursor.position())
    if starts[1:]:
        raise Error("this is a second HloModule; a program is one, so keep only one", cursor.position(starts[1]))
    if match := _PARTITIONED.search(text):
        message = f"this HLO is already partitioned, so its shapes are those of one device; {USE_EARLIER_DUMP}"
        raise Error(message, cursor.position(match.start()))


def _computations(text: str, file: str) -> dict[int, list[_Instruction]]:
    """The instructions of each computation, by the offset at which it ends."""
    cursor, depth, opcode = Cursor(text, file), 0, None
    computations: dict[int, list[_Instruction]] = {}
    instructions: list[_Instruction] = []
    for token in _TOKEN.finditer(text):
        if token["elided"]:
            # XLA's parser would make up the values.
            message = "the data of this constant was elided when the HLO was printed; use --xla_dump_large_constants"
            raise Error(message, cursor.position(token.start()))
        if token["opcode"] == "copy-start(":
            raise Error(
                f"jaxlib cannot convert an asynchronous copy; {USE_EARLIER_DUMP}", cursor.position(token.start())
            )
        if token["opcode"] and depth == 1:
            opcode = token
        depth += -1 if token["close"] else token[0][0] not in '"/'
        if opcode and depth == 1:
            position = cursor.position(opcode.start())
            line_start = opcode.start() - position.column + 1
            instructions.append(_Instruction(position, opcode[0] == "parameter(", line_start, token.end()))
            opcode = None
        elif instructions and depth == 0:
            computations[token.end()], instructions = instructions, []
    return computations


def _located_error(text: str, file: str, computations: dict[int, list[_Instruction]]) -> Error:
    """Only XLA's parser gives a line. For another fault, find the shortest start of the program that has it."""
    complaint = child_reader.convert_hlo(text)[1]
    if match := _SYNTAX_ERROR.search(complaint):
        return Error(f"invalid HLO: {excerpt(match[3], 400)}", Position(file, int(match[1]), int(match[2])))
    # The header and the signatures state result types, which cutting a computation short changes.
    bare = _SIGNATURE.sub(_spaces, _HEADER.sub(_spaces, text))
    places = [(end, index) for end, instructions in computations.items() for index in range(len(instructions))]

    @cache
    def complaint_up_to(end: int, index: int) -> str | None:
        start = bare[:end]
        if rest := computations[end][index + 1 :]:
            parameters = [bare[each.line_start : each.operands_end] for each in rest if each.is_parameter]
            start = "\n".join([bare[: rest[0].line_start], *parameters, "}"])
        is_converted, answer = child_reader.convert_hlo(start)
        return None if is_converted or _SYNTAX_ERROR.search(answer) else answer

    first = bisect_left(places, True, key=lambda place: complaint_up_to(*place) is not None)
    if first == len(places):
        return Error(f"invalid HLO: {_reason(complaint)}", Position(file, 0, 0))
    end, index = places[first]
    return Error(f"invalid HLO: {_reason(complaint_up_to(end, index) or '')}", computations[end][index].position)


def _spaces(match: re.Match[str]) -> str:
    return re.sub(".", " ", match[0])


def _reason(complaint: str) -> str:
    line = complaint.strip().partition("\n")[0]
    prefix = _BEFORE_THE_REASON.match(line)
    return excerpt(line[prefix.end() if prefix else 0 :], 400) or _CRASH
