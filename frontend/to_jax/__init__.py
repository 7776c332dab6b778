"""A graph as a JAX function, made of JAX's own primitives so that JAX can differentiate, batch and export it."""
