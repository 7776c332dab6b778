"""Shardings, in Shardy's notation: `<@mesh, [{"data"}, {}]>` splits dimension 0 over the mesh axis "data".

A port may also hold a GSPMD sharding, which is a string such as `"{devices=[2,4]<=[8]}"` and is left to XLA.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from lazyhlo.ir.errors import Error, excerpt, plural
from lazyhlo.ir.fields import Field, Symbol
from lazyhlo.ir.text.syntax import STRING, quote, show_name, split_list, unquote
from lazyhlo.ir.types import Tensor

SHARDY_PREFIX = "#sdy.sharding"
_DIMENSION = re.compile(r"(\{.*\})(p[0-9]+)?")
_AXIS = re.compile(rf"({STRING})(?::\([0-9]+\)([0-9]+))?")
_MESH_AXIS = re.compile(rf"({STRING})\s*=\s*([1-9][0-9]{{0,8}})")
_DEVICE_IDS = re.compile(r"device_ids\s*=\s*\[([0-9,\s]*)\]")


class Mesh(NamedTuple):
    axes: tuple[tuple[str, int], ...]
    device_ids: tuple[int, ...] = ()
    """The order of the devices, if it is not 0, 1, 2, ..."""

    @staticmethod
    def parse(text: str) -> "Mesh":
        axes_text, *rest = split_list(text, "<") or [""]
        axes = [_MESH_AXIS.fullmatch(item) for item in split_list(axes_text)]
        ids = _DEVICE_IDS.fullmatch(", ".join(rest))
        if not all(axes) or (rest and not ids):
            raise Error(f'expected a mesh such as <["data"=2, "model"=4]>, found \'{excerpt(text)}\'')
        named = tuple((unquote(axis[1]), int(axis[2])) for axis in axes if axis)
        if len(dict(named)) != len(named):
            raise Error(f"the mesh {text} names an axis twice")
        mesh = Mesh(named, tuple(map(int, re.findall("[0-9]+", ids[1]))) if ids else ())
        if named and mesh.device_ids and sorted(mesh.device_ids) != list(range(min(mesh.size, 2**20))):
            raise Error(f"the device_ids of the mesh {text} must list each of its {mesh.size} devices once")
        return mesh

    @property
    def size(self) -> int:
        return math.prod(size for _, size in self.axes)

    def __str__(self) -> str:
        axes = ", ".join(f"{quote(name)}={size}" for name, size in self.axes)
        return f"<[{axes}], device_ids={list(self.device_ids)}>" if self.device_ids else f"<[{axes}]>"


class Sharding(NamedTuple):
    mesh: str
    dimensions: tuple[tuple[str, ...], ...]
    """For each dimension, the mesh axes that split it."""
    is_open: bool = False
    """Whether the partitioner may split a dimension further (`?`)."""
    is_plain: bool = True
    """Whether `dimensions` says all: there are no sub-axes, priorities, or replicated or unreduced axes."""

    @property
    def is_replicated(self) -> bool:
        return self.is_plain and not self.is_open and not any(self.dimensions)

    def __str__(self) -> str:
        dimensions = ", ".join(f"{{{', '.join(map(quote, axes))}}}" for axes in self.dimensions)
        return f"<@{show_name(self.mesh)}, [{dimensions}]>"


@lru_cache(maxsize=4096)
def parse_sharding(text: str | None) -> Sharding | None:
    """Parse a sharding. Gives None for none, and for the forms that only XLA reads: GSPMD strings and inline meshes."""
    if text is None or text.startswith(('"', "<mesh<")):
        return None
    malformed = Error(f"expected a sharding such as <@mesh, [{{\"data\"}}, {{}}]>, found '{excerpt(text)}'")
    items = split_list(text, "<") if text.startswith("<") else []
    if len(items) < 2:
        raise malformed
    dimensions, is_open, is_plain = [], False, len(items) == 2
    for item in split_list(items[1]):
        if not (dimension := _DIMENSION.fullmatch(item)):
            raise malformed
        names = split_list(dimension[1], "{")
        axes = [_AXIS.fullmatch(name) for name in names if name != "?"]
        if not all(axes):
            raise malformed
        dimensions.append(tuple(unquote(axis[1]) for axis in axes if axis))
        is_open = is_open or "?" in names
        is_plain = is_plain and not dimension[2] and not any(axis and axis[2] for axis in axes)
    return Sharding(Symbol("mesh").read(items[0]), tuple(dimensions), is_open, is_plain)


class ShardingField(Field[str]):
    def coerce(self, value: object) -> str:
        text = str(value).removeprefix(SHARDY_PREFIX)
        sharding = parse_sharding(text)
        return str(sharding) if sharding and sharding.is_plain and not sharding.is_open else text

    def to_mlir(self, value: str) -> str:
        return value if value.startswith('"') else SHARDY_PREFIX + value


def shard_counts(sharding: Sharding, meshes: dict[str, Mesh], type_: Tensor) -> list[int]:
    """Into how many parts each dimension is split. Raises `Error` if the sharding does not fit the mesh or type."""
    if sharding.mesh not in meshes:
        raise Error(f"its sharding names the mesh @{sharding.mesh}, which is not defined")
    sizes = dict(meshes[sharding.mesh].axes)
    if not sizes and not sharding.dimensions:
        return [1] * type_.rank
    if len(sharding.dimensions) != type_.rank:
        raise Error(f"its sharding has {plural(len(sharding.dimensions), 'dimension')}, but {type_} has {type_.rank}")
    used = [axis for axes in sharding.dimensions for axis in axes]
    for axis in used:
        if axis not in sizes:
            known = ", ".join(map(quote, sizes)) or "none"
            raise Error(f"its sharding names the unknown axis {quote(axis)}; the axes of @{sharding.mesh} are {known}")
        if sharding.is_plain and used.count(axis) > 1:
            raise Error(f"its sharding uses the axis {quote(axis)} twice")
    return [math.prod(sizes[axis] for axis in axes) if sharding.is_plain else 1 for axes in sharding.dimensions]
