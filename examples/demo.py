"""Compile a transformer's training step, show what each pass decided, and train with it."""

from pathlib import Path

import jax
import numpy as np
from models import Transformer

import lazyhlo
from lazyhlo.cli import run

PROGRAM = Path("build/step.mlir")


def main() -> None:
    model = Transformer()
    initial, tokens = model.initial_state(), model.tokens(batch=4, length=16)
    state = jax.tree.leaves(initial)
    lowered = jax.jit(model.step).lower(initial, tokens)
    # Ask for the loss, the last result, in host memory.
    text = lowered.as_text().replace('"result[1]"', '"result[1]", mhlo.memory_kind = "pinned_host"')
    PROGRAM.parent.mkdir(exist_ok=True)
    PROGRAM.write_text(text)
    np.savez(PROGRAM.with_suffix(".npz"), *state, tokens)

    flags = [str(PROGRAM), f"--inputs={PROGRAM.with_suffix('.npz')}", f"--donate=0-{len(state) - 1}"]
    flags += ["--statistics", "--dump-dir=build/dumps", "--profile", "--html=build/step.html"]
    print(f"$ lazyhlo-run {' '.join(flags)}\n", flush=True)
    if status := run.main(flags):
        raise SystemExit(status)

    print("\nThe IR after each pass is in build/dumps, and build/step.html shows it all.")
    print("The same step from Python, beside jax.jit:\n")
    step = lazyhlo.compile(lazyhlo.load(PROGRAM), donate=range(len(state)))
    reference_step, reference = lowered.compile(), model.initial_state()
    for number in range(41):
        buffers = [leaf.unsafe_buffer_pointer() for leaf in state]
        *state, loss = step(*state, tokens)
        reference, reference_loss = reference_step(reference, tokens)
        if number % 10 == 0:
            reused = sum(leaf.unsafe_buffer_pointer() == old for leaf, old in zip(state, buffers, strict=True))
            losses = f"loss {float(loss):.4f}  (jax.jit {float(reference_loss):.4f})"
            print(f"step {number:2}  {losses}  {reused} of {len(state)} buffers reused")


if __name__ == "__main__":
    main()
