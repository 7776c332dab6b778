"""The list of rules, made from their definitions: `python -m lazyhlo.tools.rule_reference > docs/rules.md`."""

from lazyhlo.passes.rewrites import forms, identities
from lazyhlo.passes.rewrites.stages import FAMILIES, WHERE

_HEAD = """\
# Rules

<!-- Generated from passes/rewrites/ by `python -m lazyhlo.tools.rule_reference > docs/rules.md`. -->

`canonicalize` runs the first two families, and [`optimize`](optimizer.md) all of them. `--statistics` counts each rule
that fires, and `optimize{skip=NAME}` leaves out a rule or one of its own families.
"""


def render() -> str:
    parts = [_HEAD]
    for name, file in {"forms": forms, "identities": identities, **FAMILIES}.items():
        where = WHERE[file].value if file in WHERE else "every target"
        rows = "".join(f"| `{rule.name}` | {rule.summary} |\n" for rule in file.family)
        about = (file.__doc__ or "").strip()
        parts.append(f"## `{name}`\n\n{about}\n\n| rule | on {where} |\n|---|---|\n{rows}")
    return "\n".join(parts)


if __name__ == "__main__":
    print(render(), end="")
