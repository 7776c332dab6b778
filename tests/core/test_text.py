import numpy as np
import pytest
from programs import bits

import lazyhlo
from lazyhlo.ir import dtypes
from lazyhlo.ir.dense import Dense
from lazyhlo.ir.text.printer import print_module
from lazyhlo.ir.types import Tensor
from lazyhlo.ir.xdsl_adapter import position_of

STEP = """\
lazy.graph @main(%w: tensor<2xf32> {donatable}, %lr: tensor<f32>) sync = step {
  %d = lazy.multiply %lr, %w
  %n = lazy.subtract %w, %d
  lazy.return %n
}
"""


def constant_program(dense):
    return f"lazy.graph @main() {{\n%c = lazy.constant {dense}\nlazy.return %c\n}}"


def test_hand_written_text_prints_back_unchanged():
    assert str(lazyhlo.parse(STEP)) == STEP


@pytest.mark.parametrize(
    "saved",
    [
        STEP.replace("\n", "\r\n").encode(),
        STEP.encode("utf-8-sig"),
        STEP.encode("utf-16"),
        STEP.rstrip().encode(),
        STEP.replace("  ", "\t").encode(),
        ("// func.func, é\nmodule {\n" + STEP.replace(", ", " , // why\n") + "}").encode(),
    ],
)
def test_files_as_people_save_them(saved, tmp_path):
    (tmp_path / "step.mlir").write_bytes(saved)
    assert str(lazyhlo.load(tmp_path / "step.mlir")) == STEP


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL))
def test_every_bit_pattern_survives_text_and_stablehlo(dtype):
    rng = np.random.default_rng(0)
    itemsize = dtypes.NUMPY[dtype].itemsize
    patterns = [rng.bytes(itemsize * size) for size in (1, 5, 64, 64, 64, 64, 65, 3000)]
    patterns += [b"\xff" * itemsize + bytes(itemsize), bytes(2 * itemsize - 1) + b"\x80", b""]
    for data in patterns:
        dense = Dense.from_bytes(Tensor((len(data) // itemsize,), dtype), data)
        graph = lazyhlo.parse(constant_program(dense))
        assert str(dense) in str(graph)
        assert Dense.parse(str(dense)) == dense
        stablehlo = f"func.func @main() -> {dense.type} {{ %0 = stablehlo.constant {dense}\nreturn %0 : {dense.type} }}"
        assert str(dense) in str(lazyhlo.parse(stablehlo))


def test_special_floats_by_name():
    (got,) = lazyhlo.compile(
        lazyhlo.parse(constant_program("dense<[inf, -inf, nan, -0.0, 0, 1e-45]> : tensor<6xf32>"))
    )()
    assert bits([got]) == bits([np.array([np.inf, -np.inf, np.nan, -0.0, 0, 1e-45], np.float32)])


def test_locations_print_and_read_back():
    text = print_module(lazyhlo.parse(STEP), locations=True)
    assert 'loc("<text>":3:8)' in text
    subtract = next(op for op in lazyhlo.parse("\n\n" + text).walk() if op.name == "lazy.subtract")
    assert position_of(subtract) == ("<text>", 3, 8)


def test_names_with_quotes_and_line_breaks_stay_text():
    text = 'lazy.graph @"a\\22) {\\0A"() {\n  %k = lazy.kernel @"</b>\\22\\5C"() -> tensor<f32>\n  lazy.return %k\n}\n'
    graph = lazyhlo.parse(text)
    assert str(lazyhlo.parse(str(graph))) == str(graph)
    assert next(op for op in graph.walk() if op.name == "lazy.kernel").attrs.kernel == '</b>"\\'


@pytest.mark.parametrize(
    ("dense", "message"),
    [
        ("dense<[1, 2, 3]> : tensor<2xi32>", "do not have the shape"),
        ("dense<[[1, 2, 3], [4]]> : tensor<2x2xi32>", "do not have the shape"),
        ("dense<300> : tensor<ui8>", "out of range for ui8"),
        ("dense<1.5> : tensor<i32>", "not a number of type i32"),
        ('dense<"0x000"> : tensor<2xi8>', "pairs of hexadecimal digits"),
        ('dense<"0x000000"> : tensor<2xi8>', "needs 2 bytes, but has 3"),
        ("dense<1.0> : tensor<f6E2M3FN>", "jaxlib cannot run"),
        ("dense<1> : tensor<4000000000x4000000000xi8>", "larger than the limit"),
    ],
)
def test_bad_constants(dense, message):
    with pytest.raises(lazyhlo.Error, match=rf"<text>:2:\d+: error: .*{message}"):
        lazyhlo.parse(constant_program(dense))


def test_xdsl_clone_and_verify_work():
    graph = lazyhlo.parse(STEP)
    graph.verify()
    assert str(graph.clone()) == STEP
