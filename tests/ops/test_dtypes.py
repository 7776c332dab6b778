import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import lazyhlo
from lazyhlo.extend import GraphBuilder, tensor_of
from lazyhlo.ir import dtypes


def test_the_tables_agree_with_numpy():
    for name, dtype in dtypes.NUMPY.items():
        assert dtypes.ITEMSIZE[name] == dtype.itemsize
        assert dtypes.from_numpy(dtype) == dtypes.from_numpy(dtype.name) == name
    assert dtypes.from_numpy(">f4") == "f32"
    with pytest.raises(lazyhlo.Error, match="not one that XLA can compute with"):
        dtypes.from_numpy(ml_dtypes.float6_e2m3fn)


@pytest.mark.parametrize("dtype", ["bf16", "bfloat16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)])
def test_the_builder_takes_any_spelling(dtype):
    assert tensor_of(GraphBuilder().constant(1, dtype)).dtype == "bf16"


def test_ml_dtypes_is_not_loaded_until_a_value_needs_it():
    code = "import sys; from lazyhlo.cli.opt import main; main(['-p', 'default']); print('ml_dtypes' in sys.modules)"
    text = "lazy.graph @main(%x: tensor<2xbf16>) {\n%c = lazy.constant dense<2.0> : tensor<f32>\nlazy.return %x, %c\n}"
    done = subprocess.run([sys.executable, "-c", code], input=text, text=True, capture_output=True, check=True)
    assert done.stdout.endswith("}\nFalse\n")
