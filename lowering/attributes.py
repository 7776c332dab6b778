"""An op's attributes, from and to their StableHLO texts, as its record's fields describe them."""

from collections.abc import Sequence

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.fields import FromResult, Struct
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.text.syntax import read_entries, split_list
from lazyhlo.ir.types import Type


def from_mlir(record: type[LazyOp], texts: dict[str, str], operands: Sequence[Type], results: Sequence[Type]) -> Attrs:
    texts = dict(texts)
    structs: dict[Struct, dict[str, str]] = {}
    values = {}
    for field in record.fields:
        if isinstance(field, FromResult):
            values[field.name] = field.from_types(operands, results)
            continue
        source = texts
        if struct := field.within:
            if struct not in structs:
                body = texts.pop(struct.name, "<>").removeprefix(struct.prefix)
                structs[struct] = read_entries(split_list(body, "<"))
            source = structs[struct]
        if field.name in source:
            values[field.name] = field.from_mlir(source.pop(field.name))
    for struct, unread in structs.items():
        if unread:
            raise ValueError(f"{struct.name} has members that the record lacks: {', '.join(unread)}")
    return Attrs.of(record, values, texts.items())


def to_mlir(attrs: Attrs) -> list[tuple[str, str]]:
    entries = []
    structs: dict[Struct, list[str]] = {}
    for field in attrs.record.fields:
        value = getattr(attrs, field.name)
        if value is None or isinstance(field, FromResult):
            continue
        if field.within:
            structs.setdefault(field.within, []).append(f"{field.name} = {field.to_mlir(value)}")
        else:
            entries.append((field.name, field.to_mlir(value)))
    entries += [(struct.name, f"{struct.prefix}<{', '.join(members)}>") for struct, members in structs.items()]
    return [*entries, *attrs.extra]
