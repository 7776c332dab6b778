"""The links of a random chain. Each takes a tensor of rank 1 to 8, and gives the next."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lazyhlo.tools.fuzzing.draws import MOST_RANK, Draws

Step = Callable[[Draws, Array], Array]
_MOST_ELEMENTS = 300_000


def _is_float(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def _lowest(x: Array) -> Any:
    return np.array(-np.inf if _is_float(x) else np.iinfo(x.dtype).min, x.dtype)


def unary(draw: Draws, x: Array) -> Array:
    functions = [lax.neg, jnp.abs, jnp.sign, lambda x: x * x, lambda x: jnp.maximum(x, 0), lambda x: jnp.clip(x, 0, 2)]
    if _is_float(x):
        functions += [
            jnp.tanh,
            lambda x: jnp.exp(-jnp.minimum(abs(x), 9)),
            lambda x: jnp.sqrt(x * x + 1),
            lambda x: jnp.floor(x / 2),
        ]
        functions += [lambda x: lax.pow(x, jnp.full_like(x, draw.choice((2, 3))))]
    else:
        functions += [lambda x: x % 5, lambda x: x // 4, lambda x: lax.rem(x, jnp.full_like(x, 8)), lambda x: x * 37]
    return draw.choice(functions)(x)


def binary(draw: Draws, x: Array) -> Array:
    function = draw.choice((lax.add, lax.add, lax.sub, lax.mul, lax.mul, lax.max, lax.min))
    return function(*draw.sample([x, draw.like(x)], 2))


def choose(draw: Draws, x: Array) -> Array:
    holds = draw.choice((lax.lt, lax.ge, lax.eq, lax.ne))(x, draw.like(x))
    return x * holds if draw.chance(0.3) else jnp.where(holds, *draw.sample([x, draw.like(x)], 2))


def divide(draw: Draws, x: Array) -> Array:
    """Most quotients are whole, and would not be if they were products with a reciprocal."""
    divisor = draw.choice((41, 47, 55, 61)) + 0 * jnp.zeros_like(x) if draw.chance(0.4) else 44 + 3 * draw.like(x) ** 2
    if not _is_float(x):
        return lax.div(x, divisor // 8)
    return jnp.floor(jnp.round(jnp.clip(x, -9, 9)) * divisor / divisor) + x


def convert(draw: Draws, x: Array) -> Array:
    dtype = draw.choice((np.float32, np.float32, np.float64, np.int32, np.int8, np.int64, np.uint8, np.bool_))
    # Cutting off the fraction would tell a `tanh` that rounds to 1 from one that falls just short.
    inside = jnp.clip(x, 0 if dtype is np.uint8 else -100, 100) + 0.25 if _is_float(x) else x
    converted = inside.astype(dtype)
    return converted.astype(x.dtype) if dtype is np.bool_ or draw.chance(0.5) else converted


def product(draw: Draws, x: Array) -> Array:
    axes = draw.order(x.ndim) if draw.chance(0.5) else list(reversed(range(x.ndim)))
    summed = axes[: draw.choice((0, 1, 1, 1, 1, 1, 2))]
    batch = axes[len(summed) :][: draw.choice((0, 0, 0, 1, 2))]
    rows = x.size // math.prod(x.shape[axis] for axis in summed)
    free = [draw.side(_MOST_ELEMENTS / max(rows, x.size // 16)) for _ in range(draw.choice((0, 1, 1, 1, 1)))]
    sizes = [*(x.shape[axis] for axis in batch + summed), *free]
    order = draw.order(len(sizes))
    other = draw.operand([sizes[place] for place in order], x.dtype)
    places = [order.index(place) for place in range(len(batch + summed))]
    sides = [(x, summed, batch), (other, places[len(batch) :], places[: len(batch)])]
    operands, summed_axes, batch_axes = zip(*draw.sample(sides, 2), strict=True)
    if x.dtype == np.float32 and draw.chance(0.15):
        narrow = draw.choice((jnp.bfloat16, jnp.float16))
        operands = tuple(jnp.round(jnp.clip(operand, -8, 8)).astype(narrow) for operand in operands)
    wide = np.int32 if x.dtype.itemsize == 1 and draw.chance(0.5) else x.dtype
    return lax.dot_general(*operands, (summed_axes, batch_axes), preferred_element_type=wide)


def _window(draw: Draws, size: int, may_dilate: bool) -> tuple[int, int, int, int, tuple[int, int]]:
    """A size, a stride, two dilations and a padding that leave at least one position along `size` elements."""
    while True:
        taps, stride = draw.choice((1, 1, 2, 3, 3, 5)), draw.choice((1, 1, 1, 2, 3))
        spread, dilation = (draw.choice((1, 1, 1, 2, 3)) if may_dilate else 1 for _ in range(2))
        low, high = (draw.choice((0, 0, 1, 1, 2, -1, -3)) for _ in range(2))
        length = (size - 1) * spread + 1
        if length + min(low, 0) + min(high, 0) > 0 and length + low + high > (taps - 1) * dilation:
            return taps, stride, spread, dilation, (low, high)


def convolve(draw: Draws, x: Array) -> Array:
    if not 3 <= x.ndim <= 5:
        x = reshape(draw, x, draw.choice((3, 4, 4)))
    last, spatial = x.ndim - 1, range(1, x.ndim - 1)
    usual = [([0, last, *spatial], [last, last - 1, *range(last - 1)]), (list(range(x.ndim)),) * 2]
    inputs, weights = draw.choice([*usual, *usual, (draw.order(x.ndim), draw.order(x.ndim))])
    features = x.shape[inputs[1]]
    groups = draw.choice([1, 1, features, *(count for count in (2, 4) if features % count == 0)])
    windows = [_window(draw, x.shape[axis], draw.chance(0.4)) for axis in inputs[2:]]
    taps, strides, spreads, dilations, padding = zip(*windows, strict=True)
    room = _MOST_ELEMENTS * features / (x.size * groups * math.prod(spreads))
    sizes = [groups * draw.side(min(room, 64 / groups)), features // groups, *taps]
    kernel = draw.operand([sizes[weights.index(axis)] for axis in range(x.ndim)], x.dtype)
    numbers = lax.ConvDimensionNumbers(tuple(inputs), tuple(weights), tuple(inputs))
    return lax.conv_general_dilated(x, kernel, strides, padding, spreads, dilations, numbers, groups)


def pool(draw: Draws, x: Array) -> Array:
    is_sum, axes = draw.chance(0.5), draw.axes(x, 2)
    windows = [
        _window(draw, size, is_sum and draw.chance(0.3)) if axis in axes else (1, 1, 1, 1, (0, 0))
        for axis, size in enumerate(x.shape)
    ]
    taps, strides, spreads, dilations, padding = zip(*windows, strict=True)
    if is_sum and draw.chance(0.1):
        whole = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, whole, whole, "VALID")
    if is_sum:
        return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, taps, strides, padding, spreads, dilations)
    # JAX has no gradient for a maximum with negative padding, or over a window that holds only padding.
    padding = tuple((min(abs(low), size - 1), size // 2) for size, (low, _) in zip(taps, padding, strict=True))
    taps = tuple(min(size, side + sum(edges)) for size, side, edges in zip(taps, x.shape, padding, strict=True))
    return lax.reduce_window(x, _lowest(x), lax.max, taps, strides, padding)


def accumulate(draw: Draws, x: Array) -> Array:
    axis = draw.axis(x)
    if x.size * x.shape[axis] > 10 * _MOST_ELEMENTS:
        return x
    return draw.choice((lax.cumsum, lax.cumsum, lax.cummax))(x, axis, reverse=draw.chance(0.3))


def reduce(draw: Draws, x: Array) -> Array:
    if draw.chance(0.1):
        return draw.choice((jnp.argmax, jnp.argmin))(x, draw.axis(x)).astype(x.dtype)
    function = draw.choice((jnp.sum, jnp.sum, jnp.sum, jnp.max, jnp.min))
    is_kept = draw.chance(0.4)
    result = function(x, draw.axes(x), keepdims=is_kept).astype(x.dtype)
    return draw.choice((lax.sub, lax.mul))(x, result) if is_kept and draw.chance(0.7) else result


def pad(draw: Draws, x: Array) -> Array:
    config = [(0, 0, 0)] * x.ndim
    for axis in draw.axes(x, 2):
        _, _, spread, _, edges = _window(draw, x.shape[axis], draw.chance(0.3))
        config[axis] = (*edges, spread - 1)
    value = np.zeros((), x.dtype) if draw.chance(0.7) else draw.operand((), x.dtype)
    # JAX fails on the gradient of the value where `x` has none.
    return lax.pad(x, lax.stop_gradient(value), config)


def cut(draw: Draws, x: Array) -> Array:
    axis = draw.axis(x)
    size = x.shape[axis]
    length = draw.choice((1, max(size - 1, 1), draw.randint(1, size), draw.randint(1, size)))
    if draw.chance(0.4):
        return lax.dynamic_slice_in_dim(x, draw.indices((), size), length, axis, allow_negative_indices=False)
    start = draw.randint(0, size - length)
    return lax.slice_in_dim(x, start, start + length, draw.choice((1, 1, 2, 3)), axis)


def update(draw: Draws, x: Array) -> Array:
    """Write into `x`, often a part of `x` itself."""
    axis = draw.axis(x)
    size = x.shape[axis]
    length = draw.choice((max(size - 1, 1), draw.randint(1, size)))
    source, start = draw.choice((x, x, jnp.flip(x, axis), draw.like(x))), draw.randint(0, size - length)
    part = lax.slice_in_dim(source, start, start + length, 1, axis) + draw.choice((0, 0, 1))
    if draw.chance(0.5):
        return lax.dynamic_update_slice_in_dim(x, part, draw.indices((), size), axis, allow_negative_indices=False)
    start = draw.randint(0, size - length)
    place = x.at[(*[slice(None)] * axis, slice(start, start + length))]
    return draw.choice((place.set, place.set, place.add))(part)


def gather(draw: Draws, x: Array) -> Array:
    axis = draw.axis(x)
    size = x.shape[axis]
    if draw.chance(0.3):
        return jnp.take_along_axis(x, draw.indices(x.shape, size).astype(np.int32), axis, mode="clip")
    indices = draw.indices([draw.side(2 * size)], size)
    return jnp.take(x, indices.astype(np.int32) if size > 127 else indices, axis, mode="clip")


def scatter(draw: Draws, x: Array) -> Array:
    axis = draw.axis(x)
    size = x.shape[axis]
    count = size if draw.chance(0.4) else draw.side(2 * size)
    place = x.at[(*[slice(None)] * axis, draw.indices([count], size).astype(np.int32))]
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return draw.choice((place.add, place.add, place.max))(draw.operand(shape, x.dtype))


def reshape(draw: Draws, x: Array, rank: int | None = None) -> Array:
    sides = list(x.shape)
    rank = rank or min(max(x.ndim + draw.choice((-2, -1, -1, 1, 1, 2, 4)), 1), MOST_RANK)
    while len(sides) > rank:
        axis = draw.randrange(len(sides) - 1)
        sides[axis : axis + 2] = [sides[axis] * sides[axis + 1]]
    while len(sides) < rank:
        axis = sides.index(max(sides)) if draw.chance(0.5) else draw.randrange(len(sides))
        factor = draw.choice([factor for factor in range(1, 66) if sides[axis] % factor == 0])
        sides[axis : axis + 1] = draw.sample([factor, sides[axis] // factor], 2)
    return x.reshape(sides)


def transpose(draw: Draws, x: Array) -> Array:
    return x.transpose(draw.order(x.ndim))


def shuffle(draw: Draws, x: Array) -> Array:
    return jnp.flip(x, draw.axes(x)) if draw.chance(0.6) else jnp.roll(x, draw.randint(-3, 3), draw.axis(x))


def grow(draw: Draws, x: Array) -> Array:
    if draw.chance(0.5):
        return jnp.concatenate(draw.sample([x, draw.like(x), draw.like(x)], draw.randint(2, 3)), draw.axis(x))
    axis = draw.randint(0, x.ndim)
    return jnp.repeat(jnp.expand_dims(x, axis), draw.side(_MOST_ELEMENTS / x.size / 2), axis)


def sort(draw: Draws, x: Array) -> Array:
    """Only a part of a large tensor: the oracle compares every pair of elements."""
    while x.size * max(x.shape) > _MOST_ELEMENTS:
        x = lax.slice_in_dim(x, 0, (max(x.shape) + 1) // 2, axis=x.shape.index(max(x.shape)))
    axis = draw.axis(x)
    ordered = draw.choice((jnp.sort, jnp.argsort))(x, axis, descending=draw.chance(0.5)).astype(x.dtype)
    size = x.shape[axis]
    length = draw.choice((size, draw.randint(1, size), (size + 2) // 3))
    start = draw.choice((0, size - length))
    return lax.slice_in_dim(ordered, start, start + length, axis=axis)


def _matrix(draw: Draws, x: Array, width: int, most_rows: int) -> Array:
    """Some of the elements of `x`, as rows of `width`."""
    rows = min(-(-x.size // width), most_rows)
    return jnp.pad(x.ravel(), (0, width), constant_values=1)[: rows * width].reshape(rows, width)


def layers(draw: Draws, x: Array) -> Array:
    """Products that share an operand, or that follow one another."""
    width, hidden = draw.choice((3, 17, 64, 150)), draw.choice((1, 5, 40, 200))
    x = _matrix(draw, x, width, 600)
    if draw.chance(0.5):
        return (x @ draw.input((width, hidden), x.dtype)) @ draw.input((hidden, draw.choice((1, 2, 7))), x.dtype)
    parts = [x @ draw.input((width, min(hidden, 7)), x.dtype) for _ in range(draw.randint(2, 4))]
    return sum(map(jnp.abs, parts[1:]), parts[0])


def pass_messages(draw: Draws, x: Array) -> Array:
    """A product with rows that are picked many times, as in a graph network."""
    x, edges = _matrix(draw, x, 48, 100), draw.choice((1100, 1500))
    ends = [x[draw.indices([edges], len(x)).astype(np.int32)] for _ in range(draw.randint(1, 2))]
    messages = jnp.concatenate(ends, 1) @ draw.input((48 * len(ends), 65), x.dtype)
    if draw.chance(0.3):
        return messages
    return jnp.zeros((len(x), 65), x.dtype).at[draw.indices([edges], len(x)).astype(np.int32)].add(messages)


def recur(draw: Draws, x: Array) -> Array:
    """A recurrent layer."""
    trips, batch, width = draw.randint(4, 9), draw.choice((1, 2, 5)), draw.choice((3, 8, 13))
    inputs = jnp.resize(x, (trips, batch, width))
    by_input, by_state = (draw.input((width, width), x.dtype) for _ in range(2))

    def cell(state: Array, row: Array) -> tuple[Array, Array]:
        state = jnp.clip(row @ by_input + state @ by_state, -4, 5) * jnp.clip(row, -1, 1)
        return state, state

    return lax.scan(cell, inputs[0], inputs, reverse=draw.chance(0.3))[1]


def drop_out(draw: Draws, x: Array) -> Array:
    key = jax.random.wrap_key_data(draw.input([2], np.uint32), impl="threefry2x32")
    return jnp.where(jax.random.bits(key, x.shape, np.uint32) % 4 > 0, x, 0)


def _same_type(draw: Draws, x: Array) -> Array:
    outer = draw.earlier[:]
    for _ in range(draw.randint(1, 3)):
        draw.earlier.append(x)
        x = draw.choice((unary, binary, choose, update, update, scatter, shuffle, divide))(draw, x)
    draw.earlier[:] = outer
    return x


def control(draw: Draws, x: Array) -> Array:
    kind = draw.random()
    if kind < 0.25:
        return lax.cond(draw.operand((), np.int32) > 0, lambda x: _same_type(draw, x), lambda x: x + 1, x)
    # JAX may trace a body twice, and it must draw the same both times.
    state = draw.getstate()

    def body(carry: Array) -> Array:
        draw.setstate(state)
        return _same_type(draw, carry)

    if kind < 0.45:
        first, stride, last = draw.randint(-3, 3), draw.choice((1, 2, 3)), draw.randint(0, 5)
        steps = lambda pair: (pair[0] + stride, body(pair[1]) + pair[0].astype(x.dtype))  # noqa: E731
        count, looped = lax.while_loop(lambda pair: pair[0] < last, steps, (np.int32(first), lax.stop_gradient(x)))
        return lax.stop_gradient(looped) + count.astype(x.dtype) * x
    if kind < 0.7 or x.shape[0] > 12:
        return lax.fori_loop(0, draw.randint(1, 4), lambda _, carry: body(carry), x)
    rows, is_reversed = x[:, None], draw.chance(0.3)
    return lax.scan(lambda carry, row: (body(carry) + row, carry), rows[0], rows, reverse=is_reversed)[1][:, 0]


def apply(step: Step, draw: Draws, x: Array) -> Array:
    """The step's result, or `x` if that is too large."""
    result = jnp.atleast_1d(step(draw, x))
    return result if 0 < result.size <= _MOST_ELEMENTS and result.ndim <= MOST_RANK else x


WEIGHTS: dict[Step, int] = {
    **dict.fromkeys([binary, product, reduce], 6),
    **dict.fromkeys([unary, reshape], 5),
    **dict.fromkeys([convolve, pool, pad, cut, update, transpose], 4),
    **dict.fromkeys([choose, convert, gather, scatter, shuffle, grow, control], 2),
    **dict.fromkeys([divide, accumulate, sort, layers, pass_messages, recur, drop_out], 1),
}
