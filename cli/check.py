"""Test and time lazyhlo on this machine's hardware, and print a report that can go into a bug report."""

import argparse
import json
import sys
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from lazyhlo.cli.command import FAILURE, Parser, run_command
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.ir.errors import UsageError, did_you_mean, excerpt
from lazyhlo.runtime.targets import check_target_name
from lazyhlo.tools.checking.checks import CHECKS, Report, Session
from lazyhlo.tools.checking.outcomes import FAILED, NOT_APPLICABLE, PASSED
from lazyhlo.tools.tables import text_table

_OUTPUT_LINES = 20


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("lazyhlo-check", __doc__)
    parser.add_argument("--target", help="cpu, gpu or tpu; by default that of JAX's default device")
    parser.add_argument("--report", choices=("text", "json"), default="text", help="a table, or one JSON object")
    parser.add_argument("--quick", action="store_true", help="use small sizes, at which times and rates say little")
    parser.add_argument(
        "--only", action="extend", type=_names, metavar="CHECK,...", help=f"run only these of: {', '.join(CHECKS)}"
    )
    return run_command(parser, _check, argv)


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in CHECKS:
            hint = did_you_mean(name, CHECKS) or f"; there are: {', '.join(CHECKS)}"
            raise UsageError(f"unknown check '{excerpt(name)}'{hint}")
    return names


def _check(arguments: argparse.Namespace, sources: Sources) -> int:
    if arguments.target is not None:
        check_target_name(arguments.target)
        if ":" in arguments.target:
            raise UsageError(f"{arguments.target} is a compile-only target, and the checks have to run")
    session, names = Session(arguments.target, arguments.quick), list(dict.fromkeys(arguments.only or CHECKS))
    reports = list(tqdm(session.run(names), total=len(names), unit=" checks", disable=None, leave=False))
    has_passed = all(report.outcome.status != FAILED for report in reports)
    machine = {**session.machine, "quick": arguments.quick}
    if arguments.report == "json":
        checks = [{"name": name, **found._asdict(), "seconds": round(seconds, 1)} for name, found, seconds in reports]
        print(json.dumps({"machine": machine, "checks": checks, "passed": has_passed}, indent=2))
    else:
        print("\n".join(_as_text(machine, reports)))
    return 0 if has_passed else FAILURE


def _as_text(machine: Mapping[str, Any], reports: Sequence[Report]) -> list[str]:
    facts = {
        name: ", ".join(f"{key}={value}" for key, value in fact.items()) if isinstance(fact, dict) else str(fact)
        for name, fact in machine.items()
        if fact
    }
    rows = [(name, found.status, f"{seconds:.0f} s", found.summary) for name, found, seconds in reports]
    lines = [*text_table(facts.items()), "", *text_table(rows, numeric=[2]), ""]
    for name, found, _ in reports:
        if output := found.figures.get("output"):
            lines += [f"the last output of {name}:", *textwrap.indent(output, "  ").splitlines()[-_OUTPUT_LINES:], ""]
    counts = Counter(report.outcome.status for report in reports)
    return [*lines, ", ".join(f"{counts[status]} {status}" for status in (PASSED, FAILED, NOT_APPLICABLE))]


if __name__ == "__main__":
    sys.exit(main())
