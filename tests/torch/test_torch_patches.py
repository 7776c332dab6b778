import pkgutil
import re
import sys
import types
from pathlib import Path

import pytest
import torch

import lazyhlo.torch
from lazyhlo.frontend.torch.host import patches


def test_the_docs_list_every_patch():
    page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text("utf-8")
    section = page.partition("## What the import changes")[2].partition("\n## ")[0]
    rows = [
        [re.findall("`(.+?)`", cell) for cell in line.split("|")[1:3]] for line in re.findall(r"(?m)^\|.*", section)
    ]
    listed = {f"{owner}.{name}" for owners, names in rows for owner in owners for name in names}
    assert listed == {target.replace(":", ".") for target in patches.PATCHES}


def test_pytorch_has_every_name_that_is_patched():
    for target in filter(lambda target: target.startswith("torch"), patches.PATCHES):
        assert pkgutil.resolve_name(target)
        assert target not in patches._waiting


def test_a_library_that_is_loaded_later_is_patched_when_a_model_moves(monkeypatch):
    def refuse(device_type):
        raise ValueError(device_type)

    target, library = "kernels.layer.kernelize:_validate_device_type", types.ModuleType("kernelize")
    library._validate_device_type = refuse
    monkeypatch.setitem(sys.modules, target.partition(":")[0], library)
    monkeypatch.setattr(patches, "_waiting", {target: patches.PATCHES[target]})
    torch.nn.Linear(1, 1).to("lazyhlo")
    library._validate_device_type(lazyhlo.torch.device().type)
    with pytest.raises(ValueError, match="other"):
        library._validate_device_type("other")
