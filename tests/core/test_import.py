import io
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo
from programs import bits, in_new_process, run_on_jaxlib, stablehlo_of

import lazyhlo
from lazyhlo.extend import apply_passes
from lazyhlo.ir import limits
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.xdsl_adapter import position_of
from lazyhlo.runtime.targets import Target

X = np.arange(6, dtype=np.float32).reshape(2, 3)
F = "tensor<2xf32>"
PAIR = np.float32([1, 2]), np.float32([10, 20])


def model(x):
    return jax.lax.scan(lambda carry, row: (carry + jnp.tanh(row), carry), x[0], x)[1]


def run(source, *arrays, **options):
    return [np.asarray(x) for x in lazyhlo.compile(lazyhlo.parse(source, **options))(*arrays)]


def bytecode(module):
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


FORMS = {
    "pretty": lambda module: str(module),
    "generic": lambda module: module.operation.get_asm(print_generic_op_form=True),
    "locations": lambda module: module.operation.get_asm(enable_debug_info=True),
    "inline locations": lambda module: module.operation.get_asm(enable_debug_info=True, use_local_scope=True),
    "windows": lambda module: str(module).replace("\n", "\r\n").encode("utf-8-sig"),
    "bytecode": bytecode,
    "old artifact": lambda module: stablehlo.serialize_portable_artifact_str(str(module), "0.17.0"),
    "new artifact": lambda module: stablehlo.serialize_portable_artifact_str(
        str(module), stablehlo.get_current_version()
    ),
    "export": lambda module: bytes(jax.export.export(jax.jit(model))(X).serialize()),
    "renamed": lambda module: str(module).replace("@main", "@forward"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits(form):
    source = FORMS[form](jax.jit(model).lower(X).compiler_ir())
    assert "lazy.opaque" not in str(lazyhlo.parse(source))
    assert bits(run(source, X)) == bits([jax.jit(model)(X)])


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_off_file_is_an_error(form):
    source = FORMS[form](jax.jit(model).lower(X).compiler_ir())
    for share in (0.01, 0.3, 0.6):
        with pytest.raises(lazyhlo.Error, match="<text>"):
            lazyhlo.parse(source[: int(len(source) * share)])


@pytest.mark.parametrize("form", ["bytecode", "new artifact"])
def test_damaged_bytecode_never_ends_the_process(form):
    source = FORMS[form](jax.jit(jnp.sin).lower(X).compiler_ir())
    refused = 0
    for at in range(20, 120, 4):
        try:
            lazyhlo.parse(source[:at] + b"\x00" + source[at + 1 :])
        except lazyhlo.Error:
            refused += 1
    assert refused > 5
    assert "lazy.sine" in str(lazyhlo.parse(source))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (
            f"""%0 = "stablehlo.sort"(%x) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
            %c = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> f32
            stablehlo.return %c : f32 }}) : ({F}) -> {F}""",
            r"<text>:[2-4]:.*(comparator|compare)",
        ),
        (
            """%0 = "stablehlo.while"(%t) ({ ^bb0(%a: !stablehlo.token):
            "stablehlo.return"(%a) : (!stablehlo.token) -> () }, { ^bb0(%a: !stablehlo.token):
            "stablehlo.return"(%a) : (!stablehlo.token) -> () }) : (!stablehlo.token) -> !stablehlo.token""",
            r"<text>:[23]:.*condition",
        ),
        (
            """%0 = "stablehlo.reduce"() ({ stablehlo.return }) : () -> tensor<f32>""",
            r"<text>:2:.*at least one input",
        ),
        (
            f"%0 = stablehlo.convolution(%x, %x) dim_numbers = [b, f, 99999999999]x[o, i, 0]->[b, f, 0] : {F}",
            r"<text>:2:.*spatial dimensions are numbered",
        ),
    ],
    ids=["sort", "while", "reduce", "convolution"],
)
def test_text_that_would_crash_the_verifier_is_refused(op, message):
    with pytest.raises(lazyhlo.Error, match=message):
        lazyhlo.parse(f"func.func @main(%x: {F}, %t: !stablehlo.token) {{\n{op}\nreturn }}")


def test_a_branch_may_return_only_a_token():
    text = """func.func @main(%i: tensor<i32>, %t: !stablehlo.token) -> !stablehlo.token {
      %0 = "stablehlo.case"(%i) ({ stablehlo.return %t : !stablehlo.token }) : (tensor<i32>) -> !stablehlo.token
      return %0 : !stablehlo.token }"""
    assert "lazy.case" in str(lazyhlo.parse(text))


def test_import_is_the_same_without_files_in_memory(monkeypatch):
    text = jax.jit(model).lower(X).as_text()
    expected = str(lazyhlo.parse(text))
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert str(lazyhlo.parse(text)) == expected


def test_ops_keep_their_python_line():
    graph = lazyhlo.parse(jax.jit(model).lower(X).as_text(debug_info=True))
    position = position_of(next(op for op in graph.walk() if op.name == "lazy.tanh"))
    assert position[:2] == (__file__, model.__code__.co_firstlineno + 1)


def test_a_fault_is_shown_in_the_file_not_at_the_ops_location():
    text = f"""func.func @main(%x: {F}) -> tensor<3xf32> {{
      %0 = "stablehlo.abs"(%x) : ({F}) -> tensor<3xf32> loc("model.py":70:1)
      return %0 : tensor<3xf32> }}"""
    with pytest.raises(lazyhlo.Error, match=r"^<text>:2:12: error"):
        lazyhlo.parse(text)


def test_an_export_takes_the_functions_own_arguments():
    shape = jax.export.symbolic_shape("batch, 3")
    function = jax.jit(lambda unused, x: x.reshape(-1) * x.shape[0])
    exported = jax.export.export(function, platforms=["cuda", "cpu"])(X, jax.ShapeDtypeStruct(shape, "float32"))
    with pytest.raises(lazyhlo.Error, match=r"dimension 0 of parameter \d, tensor<\?x3xf32>, is dynamic"):
        lazyhlo.parse(exported.serialize())
    assert bits(run(exported.serialize(), X, X, input_shapes=[(2, 3), (2, 3)])) == bits([X.reshape(-1) * 2])


def by_platform(x):
    return jax.lax.platform_dependent(x, cpu=lambda x: x + 1, cuda=lambda x: x + 2, rocm=lambda x: x + 3)


def test_an_export_takes_the_branch_of_the_target_that_it_is_compiled_for():
    x, stand_in = PAIR[1], Target("gpu", tuple(jax.devices()))
    graph = lazyhlo.parse(jax.export.export(jax.jit(by_platform), platforms=["rocm", "cuda", "cpu"])(x).serialize())
    for each in (graph, lazyhlo.parse(str(apply_passes(graph)))):
        assert lazyhlo.compile(each)(x)[0].tolist() == [11, 21]
        assert lazyhlo.compile(each, target=stand_in)(x)[0].tolist() == [12, 22]


@pytest.mark.parametrize("platforms", [["cuda"], ["cuda", "tpu"]])
def test_an_export_for_other_platforms_loads_but_is_not_compiled(platforms):
    graph = lazyhlo.parse(jax.export.export(jax.jit(jnp.cumsum), platforms=platforms)(PAIR[0]).serialize())
    with pytest.raises(lazyhlo.Error, match=f"exported for {' and '.join(platforms)}, not for cpu"):
        lazyhlo.compile(lazyhlo.parse(str(graph)))


def test_an_export_without_the_platform_check_is_compiled_anywhere():
    options = {"platforms": ["cuda"], "disabled_checks": [jax.export.DisabledSafetyCheck.platform()]}
    assert bits(run(jax.export.export(jax.jit(jnp.negative), **options)(X).serialize(), X)) == bits([-X])


@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="older StableHLO has no regions on a composite")
def test_a_composite_with_a_region_is_the_op_that_it_names_or_its_decomposition():
    text = jax.export.export(jax.jit(jnp.cumsum), platforms=["cuda"])(PAIR[1]).mlir_module()
    assert "lazy.scan" in str(lazyhlo.parse(text))
    assert run(text.replace('"chlo.scan"', '"my.scan"'), PAIR[1])[0].tolist() == [10, 30]


@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="the older compiler has no such limit")
@pytest.mark.parametrize("shape", [f"{2**36 - 1}xf32", f"{2**35}xcomplex<f64>", f"3x{2**32}x1xi8"])
def test_a_result_whose_tiles_the_compiler_cannot_count_is_refused(shape):
    with pytest.raises(lazyhlo.Error, match="this jaxlib cannot compile"):
        lazyhlo.compile(
            lazyhlo.parse(f"lazy.graph @main(%x: tensor<{shape}>) {{ %y = lazy.add %x, %x lazy.return %y }}")
        )


def main_of(body, type_=F):
    return f"func.func @main(%x: {type_}) -> {type_} {{\n{body}\nreturn %x : {type_} }}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (main_of("cf.br ^next\n^next:"), ":2:1: error: cf.br jumps to another block"),
        (main_of('cf.br ^next loc("model.py":70:1)\n^next:'), ":2:1: error: cf.br jumps to another block"),
        (main_of(f"return %x : {F}\n^never:"), ":4:1: error: a function or region with several blocks"),
        (main_of(f"%0 = tosa.abs %x : ({F}) -> {F}"), ":2:6: error: the dialect 'tosa'"),
        (main_of(f'%0 = "linalg.abs"(%x) : ({F}) -> {F}'), ":2:18: error: the dialect 'linalg'"),
        (main_of(f"%0 = arith.addf %x, %x : {F}"), ":2:6: error: arith.addf: the dialect 'arith'"),
        (main_of("", "!torch.vtensor<[2],f32>"), ":1:28: error: the dialect 'torch'"),
        (main_of("", "tensor<2xindex>"), ":1:17: error: tensor<2xindex> has the element type 'index'"),
        (main_of("", "tensor<*xf32>"), ":1:1: error: the rank of parameter 0"),
        ("\nllvm.func @main() { llvm.return }", ":2:1: error: the dialect 'llvm'"),
        ("\nmodule {}", ":2:1: error: the program has no function"),
        ("\nfunc.func private @main()", ":2:1: error: @main is declared without a body"),
        (f"module {{\n{main_of('')} }}\n" * 2, ":2:1: error: this is in a module that stands inside or beside another"),
    ],
)
def test_valid_mlir_that_is_no_program_is_refused_at_its_place(text, message):
    with pytest.raises(lazyhlo.Error, match=re.escape(f"<text>{message}")):
        lazyhlo.compile(lazyhlo.parse(text))


PASTES = {
    "fence": (lambda text: f"Like this:\n```\n{text}```\n", ":2:1: .*Markdown code fence"),
    "closing fence": (lambda text: f"{text}\n```", "Markdown code fence"),
    "colour": (lambda text: text.replace("f32", "\x1b[1;32mf32\x1b[0m"), ":[12]:.*colour code"),
    "prompt": (lambda text: f">>> print(program)\n{text}", ":1:1: .*prompt"),
    "numbers": (
        lambda text: "".join(f" {n}  {line}" for n, line in enumerate(text.splitlines(True))),
        ":1:2: .*line n",
    ),
    "quotation": (lambda text: "".join(f"> {line}" for line in text.splitlines(True)), ":1:1: .*quotation"),
    "quotes": (lambda text: re.sub('"(.*?)"', "\u201c\\1\u201d", text), '"smart"'),
    "spaces": (lambda text: text.replace("\n ", "\n\u00a0"), ":1: .*non-breaking"),
    "repr": (repr, ":1:1: .*quoted Python string"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_bad_paste_is_named(paste):
    spoil, message = PASTES[paste]
    stablehlo_text = main_of(f'  %0 = stablehlo.custom_call @f(%x) {{backend_config = "a"}} : ({F}) -> {F}')
    hlo = 'ENTRY e {\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] custom-call(x), custom_call_target="f"\n}\n'
    # Lazy text takes any kind of space, and keeps an attribute's text as it is.
    lazy = [] if paste in ("quotes", "spaces") else [str(lazyhlo.parse(stablehlo_text))]
    for text in (stablehlo_text + "\n", hlo, *lazy):
        with pytest.raises(lazyhlo.Error, match=message):
            lazyhlo.parse(spoil(text))


def test_dynamic_dimensions_are_refined_or_named():
    text = """func.func @forward(%x: tensor<2x?xf32>) -> tensor<2x?xf32> {
      %0 = stablehlo.add %x, %x : tensor<2x?xf32>
      return %0 : tensor<2x?xf32> }"""
    assert bits(run(text, X, input_shapes=[X.shape])) == bits([X + X])
    with pytest.raises(lazyhlo.Error, match="dimension 1 of parameter 0"):
        lazyhlo.parse(text)
    with pytest.raises(lazyhlo.Error, match=r"input 0 has the shape \[3, 3\]"):
        lazyhlo.parse(text, input_shapes=[(3, 3)])


def test_a_tuple_entry_takes_flat_inputs_and_keeps_its_alias():
    text = f"""module attributes {{mhlo.input_output_alias = [{{alias = {{kind = "may_alias",
        parameter_index = array<i64: 1, 0>, parameter_number = 0 : i64}}, output_index = array<i64: 1>}}]}} {{
      func.func @main(%t: tuple<{F}, tuple<{F}>>) -> tuple<{F}, {F}> {{
        %a = stablehlo.get_tuple_element %t[0] : (tuple<{F}, tuple<{F}>>) -> {F}
        %u = stablehlo.get_tuple_element %t[1] : (tuple<{F}, tuple<{F}>>) -> tuple<{F}>
        %b = stablehlo.get_tuple_element %u[0] : (tuple<{F}>) -> {F}
        %s = stablehlo.add %b, %a : {F}
        %r = stablehlo.tuple %s, %a : tuple<{F}, {F}>
        return %r : tuple<{F}, {F}> }} }}"""
    executable = lazyhlo.compile(lazyhlo.parse(text))
    assert executable.tupled
    assert [port.alias for port in executable.interface.parameters] == [None, 1]
    assert bits(executable(*PAIR)) == bits([PAIR[0] + PAIR[1], PAIR[0]])


RESOURCE = f"""func.func @main() -> {F} {{
  %0 = stablehlo.constant dense_resource<weights> : {F}
  return %0 : {F} }}
"""


def test_dense_resources():
    blob = '{-# dialect_resources: { builtin: { weights: "0x040000000000803F00000040" } } #-}'
    assert bits(run(RESOURCE + blob)) == bits([PAIR[0]])


@pytest.mark.parametrize("name", ["weights", "__elided__"])
def test_elided_constants_are_refused(name):
    with pytest.raises(lazyhlo.Error, match=r"<text>:2:8: error: .* was elided"):
        lazyhlo.parse(RESOURCE.replace("weights", name))


def test_an_op_without_a_record_passes_through():
    text = f"""func.func @main(%x: {F}, %y: {F}) -> {F} {{
      %0 = chlo.broadcast_add %x, %y : ({F}, {F}) -> {F}
      return %0 : {F} }}"""
    printed = str(lazyhlo.parse(text))
    assert 'lazy.opaque "chlo.broadcast_add"' in printed
    assert bits(run(printed, *PAIR)) == bits(run_on_jaxlib(text, *PAIR))


def test_donation_in_the_file_makes_a_step_but_no_alias():
    graph = lazyhlo.parse(stablehlo_of(lambda a, b: (b + 1, a + 1), *PAIR, donate_argnums=0))
    assert graph_of(graph).signature.sync == "step"
    assert lazyhlo.compile(graph, passes="infer-shapes").memory.alias_bytes == 0
    # JAX pairs it with the first result of its type, and that pair is kept.
    assert lazyhlo.compile(graph).interface.parameters[0].alias == 0


def test_an_ambiguous_entry_is_named():
    with pytest.raises(lazyhlo.Error, match="any of @f, @g"):
        lazyhlo.parse("func.func @f() { return }\nfunc.func @g() { return }")


def test_lapack_runs_in_a_fresh_process(tmp_path):
    matrix = np.float32([[4, 2], [2, 10]])
    (tmp_path / "cholesky.mlir").write_text(stablehlo_of(jnp.linalg.cholesky, matrix))
    code = "import sys, numpy, lazyhlo; f = lazyhlo.compile(lazyhlo.load(sys.argv[1]))\n"
    code += "print(f(numpy.float32([[4, 2], [2, 10]]))[0].tolist())"
    assert in_new_process(code, tmp_path / "cholesky.mlir").strip() == str(np.linalg.cholesky(matrix).tolist())


def test_a_callback_of_another_process_is_refused():
    text = stablehlo_of(lambda x: jax.pure_callback(np.sin, x, x), X)
    with pytest.raises(lazyhlo.Error, match="calls a Python function"):
        lazyhlo.compile(lazyhlo.parse(text))


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with open(tmp_path / "huge.mlir", "wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(lazyhlo.Error, match="larger than the limit of 2 GiB"):
        lazyhlo.load(tmp_path / "huge.mlir")


def nested_cases(depth, lazy):
    if lazy:
        opening, closing = "%r = lazy.case %i branch() {\n", "}\nlazy.return %r\n"
        return f"lazy.graph @main(%i: tensor<i32>) {{\n{opening * depth}lazy.return %i\n{closing * depth}}}"
    opening = '%r = "stablehlo.case"(%i) ({\n' * depth
    closing = ["}) : (tensor<i32>) -> tensor<i32>\n"] * depth
    body = opening + "stablehlo.return %i : tensor<i32>\n" + "stablehlo.return %r : tensor<i32>\n".join(closing)
    return f"func.func @main(%i: tensor<i32>) -> tensor<i32> {{\n{body}return %r : tensor<i32> }}"


@pytest.mark.parametrize("lazy", [False, True])
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(lazy):
    assert run(nested_cases(limits.MAX_REGION_DEPTH, lazy), np.int32(7)) == [7]
    for depth in (limits.MAX_REGION_DEPTH + 1, 100_000):
        with pytest.raises(lazyhlo.Error, match="deeper than the limit"):
            lazyhlo.parse(nested_cases(depth, lazy))


@pytest.mark.parametrize(("count", "frames", "gap"), [(100_000, 1, " "), (100_000, 1, "\n"), (1000, 200, " ")])
def test_a_long_chain_of_locations_is_refused(count, frames, gap):
    opening, closing = "callsite(#l0 at " * frames, ")" * frames
    aliases = "".join(f"#l{index + 1} ={gap}loc({opening}#l{index}{closing})\n" for index in range(count))
    with pytest.raises(lazyhlo.Error, match="deeper than the limit"):
        lazyhlo.parse(f'#l0 = loc("f":1:1)\n{aliases}func.func @main() {{ return loc(#l{count}) }}')
