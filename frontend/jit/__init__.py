"""`lazyhlo.jit`: a JAX function as one piece of the pending graph."""
