import numpy as np
import pytest
from op_example import Example

import lazyhlo
from lazyhlo.lowering.emitter import lower

PROGRAM = """
lazy.graph @main(%x: tensor<4xf32>) {
  %future = lazy.async_start %x body(%a: tensor<4xf32>) {
    %b = lazy.collective_permute %a {source_target_pairs = [[0, 0]]}
    lazy.return %b
  }
  %y = lazy.async_done %future
  lazy.return %y
}
"""


def test_future_round_trips_and_runs():
    graph = lazyhlo.parse(lower(lazyhlo.parse(PROGRAM)))
    assert "lazy.async_start %x -> !stablehlo.future<tensor<4xf32>>" in str(graph)
    assert "lazy.async_done %0 -> tensor<4xf32>" in str(graph)
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(lazyhlo.compile(lazyhlo.parse(str(graph)))(x)[0], x)


@pytest.mark.parametrize(
    "line",
    [
        "async_start 4xf32 | 3xf32 -> 3xf32 !! needs its body to take",
        "async_start 4xf32 | 4xf32 -> !! needs its body to return something",
        "async_done 4xf32 !! takes a future, but has tensor<4xf32>",
    ],
)
def test_broken_constraint_is_named(line):
    example = Example.read(line)
    with pytest.raises(lazyhlo.Error, match=example.message):
        example.infer()
