"""A program with dynamic dimensions is specialised to the shapes of its inputs before it is imported."""

from collections.abc import Sequence

from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.module import Module
from lazyhlo.ir.types import Foreign, Type
from lazyhlo.lowering import mlir
from lazyhlo.lowering.reading.entry import DynamicShapeError, dimension_texts
from lazyhlo.lowering.reading.importer import import_generic, import_mlir


def import_specialised(generic_text: str, file: str, input_shapes: Sequence[Sequence[int]] | None) -> Module:
    try:
        return import_generic(generic_text, file)
    except DynamicShapeError as error:
        parameters = error.parameters
        if input_shapes is None and any(isinstance(type_, Foreign) for type_ in parameters):
            raise
        if input_shapes is not None and len(input_shapes) != len(parameters):
            raise Error(f"{file} takes {plural(len(parameters), 'input')}, but got {len(input_shapes)}") from None
        types = [type_.text for type_ in parameters]
        if input_shapes is not None:
            types = [
                _static_text(index, *pair) for index, pair in enumerate(zip(parameters, input_shapes, strict=True))
            ]
        try:
            refined = mlir.with_parameter_types(mlir.parse_text(generic_text, file, keep_locations=True), types, file)
        except Error:
            if input_shapes is None:
                raise error from None
            raise
    return import_mlir(refined, file)


def _static_text(index: int, type_: Type, shape: Sequence[int]) -> str:
    if not isinstance(type_, Foreign):
        return type_.text
    declared = dimension_texts(type_)
    fits = len(declared) == len(shape) and all(
        text in ("?", str(size)) for text, size in zip(declared, shape, strict=True)
    )
    if not fits and declared != ["*"]:
        raise Error(f"input {index} has the shape {list(shape)}, but parameter {index} is {type_}")
    element = type_.text[len("tensor<") + sum(len(text) + 1 for text in declared) : -1].partition(",")[0]
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"
