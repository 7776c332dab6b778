"""Every valid use of an op that the families' test files list."""

import runpy
from functools import cache
from pathlib import Path

from op_example import Example
from op_family import Family


@cache
def listed_uses():
    files = sorted((Path(__file__).parents[1] / "ops").glob("test_*.py"))
    found = [runpy.run_path(str(path)) for path in files if "(Family):" in path.read_text()]
    families = [each for names in found for each in names.values() if Family in getattr(each, "__bases__", ())]
    return [Example.read(line) for family in families for line in family.valid]
