"""The array API's linear algebra extension."""

from lazyhlo.frontend.array_api.elementwise import matmul
from lazyhlo.frontend.array_api.linalg import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_norm,
    matrix_power,
    matrix_rank,
    norm,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
    trace,
    vector_norm,
)
from lazyhlo.frontend.array_api.products import cross, outer, tensordot, vecdot
from lazyhlo.frontend.array_api.view_functions import diagonal, matrix_transpose

# fmt: off
__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]
# fmt: on
