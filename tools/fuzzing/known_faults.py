"""Programs that plain jaxlib gets wrong on CPU, each with NumPy's result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from lazyhlo.frontend import jax_adapter
from lazyhlo.lowering.emitter import lower
from lazyhlo.runtime.programs import parse

Array = np.ndarray[Any, Any]


class Case(NamedTuple):
    fault: str
    program: Callable[..., Any] | str
    """A JAX function, or lazy text."""
    inputs: list[Any]
    expected: list[Any]
    crashes: bool = False
    """Whether plain jaxlib may end the process."""

    def stablehlo(self) -> str:
        if isinstance(self.program, str):
            return lower(parse(self.program))
        return jax_adapter.lower(jax.jit(self.program, keep_unused=True).trace(*self.inputs), "cpu").as_text()

    def is_met_by(self, results: Sequence[Any]) -> bool:
        """Whether the results are right in every element, the sign of a zero included."""
        return all(
            np.array_equal(given, right, equal_nan=True) and (np.signbit(given) == np.signbit(right))[right == 0].all()
            for given, right in zip(_as_floats(results), _as_floats(self.expected), strict=True)
        )


def _as_floats(arrays: Sequence[Any]) -> list[Array]:
    return [np.asarray(array).astype(np.float64) for array in arrays]


def numbers(*shape: int, dtype: Any = np.float32) -> Array:
    return np.random.default_rng(0).integers(1, 5, shape).astype(dtype)


def as_numpy(fault: str, function: Callable[..., Any], *inputs: Any, crashes: bool = False) -> Case:
    """A case whose `function` takes the array module first."""
    with np.errstate(all="ignore"):
        return Case(fault, lambda *arrays: function(jnp, *arrays), list(inputs), [function(np, *inputs)], crashes)


def counting_loop(first: int, stride: int, last: int) -> Callable[..., Any]:
    """A function that gives the loop's number of trips."""
    return lambda x: lax.while_loop(lambda c: c[0] <= last, lambda c: (c[0] + stride, c[1] + 1), (first, x))[1]


def call_chain(depth: int) -> str:
    functions = [f"lazy.func @f{depth}(%x: tensor<f32>) {{\n%y = lazy.negate %x\nlazy.return %y\n}}"]
    for level in range(depth):
        head = f"lazy.func @f{level}" if level else "lazy.graph @main"
        functions.append(f"{head}(%x: tensor<f32>) {{\n%y = lazy.call @f{level + 1}(%x)\nlazy.return %y\n}}")
    return "\n".join(functions)


def two_scatters(first: str, second: str) -> str:
    return f"""lazy.graph @main(%a: tensor<3xf32>, %u: tensor<2xf32>, %v: tensor<2xf32>) {{
      %z = lazy.constant dense<0.0> : tensor<3xf32>
      %at = lazy.constant dense<[[2], [0]]> : tensor<2x1xi32>
      %r, %s = lazy.scatter {first}, {second}, %at, %u, %v
          {{inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1,
           unique_indices = true}}
          body(%p: tensor<f32>, %q: tensor<f32>, %new_p: tensor<f32>, %new_q: tensor<f32>) {{
        lazy.return %new_p, %new_q
      }}
      lazy.return %r, %s
    }}"""


EMPTY_INDEX = """lazy.graph @main(%x: tensor<2xf32>, %at: tensor<3x0xi32>, %u: tensor<3xf32>) {
  %y = lazy.scatter %x, %at, %u {inserted_window_dims = [0], index_vector_dim = 1}
      body(%a: tensor<f32>, %b: tensor<f32>) {
    %sum = lazy.add %a, %b
    lazy.return %sum
  }
  lazy.return %y
}"""
PADDED_DOUBLES = """lazy.graph @main(%x: tensor<1x1x2xf64>, %w: tensor<1x1x2xf64>) {
  %y = lazy.convolution %x, %w {dimension_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], padding = [[1, 1]]}
  lazy.return %y
}"""
ASSOCIATIVE_SCAN = """lazy.graph @main(%x: tensor<4xf32>, %start: tensor<f32>) {
  %sums, %last = lazy.scan %x, %start {dimension = 0, is_associative = true} body(%a: tensor<f32>, %b: tensor<f32>) {
    %sum = lazy.add %a, %b
    lazy.return %sum, %sum
  }
  lazy.return %sums
}"""
POWER = """lazy.graph @main(%x: tensor<3xi32>, %n: tensor<3xi32>) {
  %y = lazy.power %x, %n
  lazy.return %y
}"""
BITCAST = """lazy.graph @main() {
  %c = lazy.constant dense<[33, 67]> : tensor<2xui8>
  %nibbles = lazy.bitcast_convert %c {dtype = ui4}
  %y = lazy.convert %nibbles {dtype = i32}
  lazy.return %y
}"""
DESCENDING = """lazy.graph @main(%x: tensor<1x2048xf32>) {
  %places = lazy.iota {shape = [1, 2048], dtype = i32, iota_dimension = 1}
  %values, %order = lazy.sort %x, %places {dimension = 1, is_stable = true}
      body(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) {
    %first = lazy.compare %a, %b {comparison_direction = GT}
    lazy.return %first
  }
  %top = lazy.slice %values {start_indices = [0, 0], limit_indices = [1, 2], strides = [1, 1]}
  %at = lazy.slice %order {start_indices = [0, 0], limit_indices = [1, 2], strides = [1, 1]}
  lazy.return %top, %at
}"""

F: Any = np.float32
I: Any = np.int32  # noqa: E741
WITH_NAN = np.where(np.arange(4096) == 7, F("nan"), F(1))
ROW, IMAGE, TWO_BITS = F([1, 2, 3, 4, 5, 6]), numbers(1, 16, 12, 7), numbers(300, dtype=np.int8) - 3
CROPPED = np.pad(IMAGE[..., 3:], [(0, 0)] * 3 + [(0, 1)])
ZEROS = np.concatenate([F([-0.0, 0.0]), -numbers(2046)])[None]
EXPONENTS = I([64, 65, 1000])

CASES = {
    "quotient": as_numpy("simplifier", lambda xp, x: xp.floor(x / F(41)), F([41, 82])),
    "wrapped square": as_numpy("simplifier", lambda xp, x: xp.abs(x * x), np.array([3, 12, 15], np.int8)),
    "masked NaN": as_numpy("simplifier", lambda xp, x: x * (x > 0).astype(F), F(["nan", "-inf", 2])),
    "NaN is not positive": as_numpy("simplifier", lambda xp, x: xp.abs(x) >= 0, F(["nan", 1])),
    "constants that overflow": as_numpy("simplifier", lambda xp, x: x * F(2**100) * F(2**100), F([2**-120])),
    "cropped window": Case(
        "simplifier",
        lambda x: lax.reduce_window(
            lax.pad(x, I(0), [(0, 0, 1), (-2, 0, 0)]), I(0), lax.add, [1, 3], [1, 1], [(0, 0), (2, 0)]
        ),
        [I([ROW])],
        [I([[3, 7, 12, 15]])],
    ),
    "constant operand": as_numpy("library-reductions", lambda xp, x: (x @ xp.ones((64, 64), F)).sum(), numbers(64, 64)),
    "tall product": as_numpy(
        "library-reductions", lambda xp, x, w: xp.square(w @ x.T).sum(0), numbers(40_000, 3), numbers(3, 3)
    ),
    "largest NaN": as_numpy("library-reductions", lambda xp, x: x.max(), WITH_NAN),
    "rounded integers": as_numpy(
        "library-reductions", lambda xp, x: x.astype(np.int8).astype(F).sum(), np.full(6000, F(2.75))
    ),
    "rank 8": as_numpy(
        "library-reductions",
        lambda xp, x, w: xp.abs((x * w).sum(2)),
        numbers(6, 4, 5, 7, 7, 7, 7, 7),
        numbers(6, 4, 5, 1, 1, 1, 1, 1),
        crashes=True,
    ),
    "250 calls": Case("deep-calls", call_chain(250), [F(1)], [F(-1)], crashes=True),
    "cropping convolution": Case(
        "negative-padding",
        lambda x, k: lax.conv_general_dilated(x, k, (1, 1), [(0, 0), (-3, 1)]),
        [IMAGE, numbers(16, 16, 1, 1)],
        [np.einsum("bihw,oi->bohw", CROPPED, numbers(16, 16))],
    ),
    "infinity on padding": Case(
        "skipped-padding",
        PADDED_DOUBLES,
        [np.ones((1, 1, 2)), np.array([[[np.inf, 1]]])],
        [[[[np.nan, np.inf, np.inf]]]],
    ),
    "byte as an index": Case(
        "narrow-indices",
        lambda x, i: lax.dynamic_update_slice(x, F([1]), [i], allow_negative_indices=False),
        [np.zeros(200, F), np.int8(100)],
        [np.arange(200) == 100],
    ),
    "no index": Case("empty-index", EMPTY_INDEX, [F([0, 0]), np.zeros((3, 0), I), F([1, 2, 4])], [F([7, 0])]),
    "loop that never starts": Case("trip-count", counting_loop(1, 3, 0), [I(0)], [I(0)]),
    "associative scan": Case(
        "associative-scan", ASSOCIATIVE_SCAN, [F([1, 2, 3, 4]), F(5)], [F([6, 8, 11, 15])], crashes=True
    ),
    "angle of the origin": Case("folded-atan2", lambda x: x + lax.atan2(*[lax.iota(F, 4)] * 2)[0], [F(1)], [F(1)]),
    "nibbles of a constant": Case("folded-bitcast", BITCAST, [], [I([[1, 2], [3, 4]])]),
    "zero plus minus zero": as_numpy("added-zero", lambda xp, x: x + F(0), F([-0.0, 1])),
    "exponent from 64": Case("integer-power", POWER, [I([3, 2, 7]), EXPONENTS], [I([3, 2, 7]) ** EXPONENTS]),
    # The terms of zeta(3, -n - 1/2) cancel in pairs up to n + 1/2, and those of zeta(2, -n - 1/2) come twice.
    "zeta far below zero": Case(
        "negative-zeta",
        lambda q: (jnp.round(50 * abs(lax.zeta(F(3), q))), jnp.round(10 * lax.polygamma(F(1), q))),
        [F([-9.5, -12.5, -40.5, 2])],
        [F([0, 0, 0, 10]), F([98, 98, 98, 6])],
    ),
    "zeros of both signs": Case("sort-as-top-k", DESCENDING, [ZEROS], [F([[-0.0, 0.0]]), I([[0, 1]])]),
    "sort of two bits": Case(
        "two-bit-sort",
        lambda x: lax.sort(x.astype(ml_dtypes.int2)).astype(np.int8),
        [TWO_BITS],
        [np.sort(TWO_BITS)],
        crashes=True,
    ),
    "shift in place": Case(
        "overlapping-update",
        lambda x: lax.dynamic_update_slice(x + 1, (x + 1)[:-1], [1])[None],
        [ROW],
        [F([[2, 2, 3, 4, 5, 6]])],
    ),
    **{
        f"scatter into {name} twice": Case(
            "shared-scatter-operand",
            two_scatters(name, name),
            [F([0, 0, 0]), F([1, 2]), F([3, 4])],
            [F([2, 0, 1]), F([4, 0, 3])],
        )
        for name in ("%a", "%z")
    },
}
