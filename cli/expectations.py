"""`--verify-diagnostics`: the errors must be exactly those that `expected-error` comments announce."""

import re
from dataclasses import dataclass

from lazyhlo.ir.errors import Error, Position, excerpt

_MENTION = re.compile(r"//.*?\b(expected-(?:error|warning|note|remark))(?![a-zA-Z])")
_EXPECTATION = re.compile(r"expected-error(-re)?\s*(?:@\s*([+-][0-9]{1,9}|above|below|unknown))?\s*\{\{(.*)\}\}\s*")
_EMBEDDED_REGEX = re.compile(r"\{\{(.*?)\}\}")


@dataclass(frozen=True)
class _Expectation:
    written_at: Position
    line: int | None
    """None for an error without a position."""
    text: str
    pattern: re.Pattern[str]

    def is_met_by(self, error: Error) -> bool:
        position = error.position
        line = position.line if position and position.file == self.written_at.file and position.line else None
        return line == self.line and bool(self.pattern.search(error.message))


def unmet_expectations(text: str, file: str, first_line: int, error: Error | None) -> list[Error]:
    """The ways in which `error`, or the lack of one, differs from what the comments in `text` announce."""
    expectations = _read_expectations(text.split("\n"), file, first_line)
    met = next((expectation for expectation in expectations if error and expectation.is_met_by(error)), None)
    problems = [Error(f"unexpected error: {error.message}", error.position)] if error and not met else []
    return problems + [
        Error(f'expected error "{excerpt(expectation.text, 200)}" was not produced', expectation.written_at)
        for expectation in expectations
        if expectation is not met
    ]


def _read_expectations(lines: list[str], file: str, first_line: int) -> list[_Expectation]:
    mentions = {index: match for index, line in enumerate(lines) if (match := _MENTION.search(line))}
    # Prose may mention the word, but a comment that starts with it or goes on like one must be well formed.
    mentions = {index: match for index, match in mentions.items() if _is_directive(match)}
    expectations = []
    for index, mention in mentions.items():
        position = Position(file, first_line + index, mention.start(1) + 1)
        match = _EXPECTATION.fullmatch(lines[index], mention.start(1))
        if not match:
            raise Error("write expected-error {{TEXT}}, with @+N, @-N, @above or @below for another line", position)
        is_regex, where, wanted = match.groups()
        target = index
        if where in ("above", "below"):
            while target in mentions:
                target += 1 if where == "below" else -1
        elif where != "unknown":
            target += int(where or 0)
        line = None if where == "unknown" else first_line + target
        expectations.append(_Expectation(position, line, wanted, _pattern(wanted, bool(is_regex), position)))
    return expectations


def _is_directive(mention: re.Match[str]) -> bool:
    before, after = mention.string[mention.start() : mention.start(1)], mention.string[mention.end() :]
    return not before.strip("/ \t") or after.lstrip().startswith(("{", "@", "-re"))


def _pattern(text: str, is_regex: bool, position: Position) -> re.Pattern[str]:
    parts = _EMBEDDED_REGEX.split(text) if is_regex else [text]
    try:
        return re.compile("".join(f"(?:{part})" if index % 2 else re.escape(part) for index, part in enumerate(parts)))
    except re.error as error:
        raise Error(f"cannot read the regular expression: {error.msg}", position) from None
