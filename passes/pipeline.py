"""The default pipeline, and reading a pipeline from xDSL's syntax."""

import dataclasses
import inspect
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, get_args, get_type_hints

from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, ParseError

from lazyhlo.ir.errors import UsageError, did_you_mean, excerpt
from lazyhlo.passes.alias_buffers import AliasBuffers
from lazyhlo.passes.canonicalize import Canonicalize
from lazyhlo.passes.cse import CommonSubexpressionElimination
from lazyhlo.passes.dce import DeadCodeElimination
from lazyhlo.passes.framework.outside_code import describe_failure
from lazyhlo.passes.framework.registry import DEFAULT, LOWERING, PLAIN, find, known_names
from lazyhlo.passes.framework.short_passes import as_pass
from lazyhlo.passes.infer_shapes import InferShapes
from lazyhlo.passes.optimize import Optimize
from lazyhlo.passes.place_memory import PlaceMemory
from lazyhlo.passes.tuplify_params import TuplifyParams

DEFAULT_PASSES: tuple[ModulePass, ...] = (
    InferShapes(),  # Every later pass reads types.
    Canonicalize(),  # It makes more ops equal, so it comes before cse.
    CommonSubexpressionElimination(),
    DeadCodeElimination(),  # It sweeps up after both, so that no transfer is inserted for a dead op.
    Optimize(),
    PlaceMemory(),  # An alias needs the memory space of each result.
    AliasBuffers(),
    TuplifyParams(),  # It only changes how the finished signature is passed.
)
PLAIN_PASSES = tuple(pass_ for pass_ in DEFAULT_PASSES if not isinstance(pass_, Optimize))
_NAMED = {DEFAULT: DEFAULT_PASSES, PLAIN: PLAIN_PASSES}

# xDSL's lexer refuses spaces between passes, and a size such as 1.5GiB without quotes.
_TO_MEND = re.compile(r'"(?:[^"\\]|\\.)*"|(?P<comma>\s*,\s*)|(?<==)(?P<size>[0-9]+\.[0-9]+[A-Za-z]+)(?=[\s}])')


class Pipeline(NamedTuple):
    passes: tuple[ModulePass, ...]
    lowers: bool = False
    """Whether it ends in `lower-to-stablehlo`."""

    def __str__(self) -> str:
        specs = [show_pass(pass_) for pass_ in self.passes]
        return ",".join([*specs, LOWERING] if self.lowers else specs)


PipelineLike = str | ModulePass | Pipeline | Iterable[str | ModulePass] | None


def as_pipeline(passes: PipelineLike) -> Pipeline:
    """None is the default pipeline. A list may mix pass objects with text."""
    if passes is None:
        return Pipeline(DEFAULT_PASSES)
    steps = _steps(passes, within=())
    if None in steps[:-1]:
        raise UsageError(f"{LOWERING} must come last in a pipeline: no pass can read StableHLO")
    return Pipeline(tuple(step for step in steps if step is not None), lowers=None in steps)


def show_pass(pass_: ModulePass) -> str:
    """With its options, in a form that reads back."""
    options = []
    for field in dataclasses.fields(pass_):
        value = getattr(pass_, field.name)
        if field.init and field.name != "name" and not (value in (None, ()) and value == field.default):
            values = () if value is None else value if isinstance(value, tuple) else (value,)
            options.append(f"{field.name}={','.join(map(_show_value, values))}" if values else field.name)
    return f"{pass_.name}{{{' '.join(options)}}}" if options else pass_.name


def check_pass_name(name: str) -> None:
    meaning = None if name == LOWERING else _NAMED.get(name) or find(name)
    if meaning is not None and not _is_pass_class(meaning):
        raise UsageError(f"'{name}' is a pipeline; name one of its passes")
    if meaning is None and name != LOWERING:
        hint = did_you_mean(name, [*known_names(), LOWERING]) or "; lazyhlo-opt --list-passes shows those there are"
        raise UsageError(f"unknown pass '{excerpt(name)}'{hint}")


def _steps(part: Any, within: tuple[str, ...]) -> list[ModulePass | None]:
    """None stands for the lowering. `within` names the pipelines that are being expanded."""
    if isinstance(part, ModulePass):
        if not isinstance(getattr(part, "name", None), str):
            raise UsageError(f"the pass {type(part).__name__} needs a name, such as name = 'my-pass'")
        return [part]
    if isinstance(part, Pipeline):
        return [*part.passes, None] if part.lowers else [*part.passes]
    if isinstance(part, str):
        return [step for spec in _read_specs(part) for step in _expand(spec, within)]
    if _is_pass_class(part):
        raise UsageError(f"a pipeline holds pass objects, not classes: write {part.__name__}()")
    if callable(part) or isinstance(part, RewritePattern):
        return [as_pass(part)]
    if not isinstance(part, Iterable) or isinstance(part, bytes):
        raise UsageError(f"a pipeline is text or a list of pass objects, but it holds {excerpt(repr(part))}")
    return [step for item in part for step in _steps(item, within)]


def _read_specs(text: str) -> list[ArgSpec]:
    try:
        return list(parse_pipeline(_TO_MEND.sub(_mend, text.strip())))
    except ArgSpecParseError as error:
        reason = str(error).strip().rpartition("\n")[2].strip(" ^")
    except (ValueError, ParseError):
        reason = "an option's value is malformed"
    raise UsageError(f"cannot read the pipeline '{excerpt(text, 200)}': {reason}")


def _mend(match: re.Match[str]) -> str:
    return "," if match["comma"] else f'"{match[0]}"' if match["size"] else match[0]


def _expand(spec: ArgSpec, within: tuple[str, ...]) -> list[ModulePass | None]:
    meaning = {LOWERING: Pipeline((), lowers=True), **_NAMED}.get(spec.name) or find(spec.name)
    if meaning is None or _is_pass_class(meaning):
        check_pass_name(spec.name)
        return [_instantiate(meaning, spec)]
    if spec.parameters:
        raise UsageError(f"{spec.name} has no options")
    if spec.name in within:
        raise UsageError(f"the pipeline '{spec.name}' contains itself")
    try:
        return _steps(meaning, (*within, spec.name))
    except UsageError as error:
        raise UsageError(f"in the pipeline '{spec.name}': {error.message}") from None


def _instantiate(pass_: Any, spec: ArgSpec) -> ModulePass:
    if inspect.isabstract(pass_):
        raise UsageError(f"the pass {spec.name} lacks the method {min(pass_.__abstractmethods__)}")
    options = [field.name for field in dataclasses.fields(pass_) if field.init]
    given = spec.normalize_parameter_names().parameters
    for option in given:
        if option not in options:
            if (
                option != "name"
                and option in inspect.get_annotations(pass_)
                and "__dataclass_fields__" not in vars(pass_)
            ):
                raise UsageError(f"{spec.name} has no option '{option}' until its class is a @dataclass(frozen=True)")
            raise UsageError(f"{spec.name} has no option '{option}'; it has: {', '.join(options) or 'none'}")
    try:
        types = get_type_hints(pass_)
        widened = {option: tuple(_widen(value, types[option]) for value in given[option]) for option in given}
        return pass_.from_spec(ArgSpec(spec.name, widened))
    except Exception as error:
        reason = str(error) if isinstance(error, ValueError) else describe_failure(error)[0]
        raise UsageError(f"bad options in '{excerpt(str(spec), 200)}': {reason}") from None


def _widen(value: Any, type_: Any) -> Any:
    """xDSL refuses `scale=2` for a float, and reads `1e-3` as a word."""
    allowed = get_args(type_) or (type_,)
    return float(value) if float in allowed and type(value) in (int, str) and type(value) not in allowed else value


def _show_value(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return str(value).lower().replace("e+", "e")
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _is_pass_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, ModulePass)
