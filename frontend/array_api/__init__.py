"""The Python array API standard on lazy tensors. `lazyhlo.numpy` holds the public names.

Each function is a JAX function that is traced once for each signature.
"""
