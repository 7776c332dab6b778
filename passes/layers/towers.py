"""Finding towers: the layers of a model, told by products that come round again with other weights.

The forward pass is one run of such products and the backward pass another. Their trips are paired by the factors that
they share. Only products count, since `cse` leaves the other ops of the first layer unlike those of the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from operator import eq
from typing import Any

from xdsl.ir import Block, BlockArgument, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.analysis.likeness import form_of

# The most periods, and places for a trip's start, that are tried. It keeps the search linear.
_MOST_TRIED = 64
# With fewer, too long a period looks regular by chance, so a shorter tower keeps the period of its products.
_MANY_TRIPS = 6
_PRODUCTS = (ops.DotGeneralOp, ops.ConvolutionOp)
_VIEWS = (
    ops.ReshapeOp,
    ops.TransposeOp,
    ops.ConvertOp,
    ops.ReverseOp,
    ops.SliceOp,
    ops.BroadcastInDimOp,
    ops.OptimizationBarrierOp,
)

Trip = Sequence[Any]
Tower = list[list[Trip]]
"""For each layer, its products in each run."""


def find_towers(block: Block, least: int) -> list[Tower]:
    """Those of `least` layers or more. Short stretches can break up a long one, so a search without them competes."""
    searches = [_search(block, each) for each in dict.fromkeys([max(least, _MANY_TRIPS), least])]
    return max(searches, key=lambda towers: sum(len(trip) for tower in towers for layer in tower for trip in layer))


def _search(block: Block, least: int) -> list[Tower]:
    places = {op: place for place, op in enumerate(ops_of(block)) if isinstance(op, _PRODUCTS)}
    towers: list[Tower] = []
    # The tower and the layer of each factor that only one layer reads.
    homes: dict[SSAValue, tuple[int, int]] = {}
    products, used = [*places], 0
    for start, stop, shortest in _stretches(products, least):
        # A stretch may reach into the one before, whose last products were like its own first ones.
        stretch = products[max(start, used) : stop]
        if len(stretch) < least * shortest:
            continue
        homes_of = {op: [homes[factor] for factor in _factors(op) if factor in homes] for op in stretch}
        period = _period_of_homes([*homes_of.values()], shortest, least)
        period = period or _period_of_all_ops([places[op] for op in stretch], shortest)
        cuts = [_trips(stretch[offset:], period) for offset in range(len(stretch) % period + 1)[:_MOST_TRIED]]
        trips = max(cuts, key=lambda trips: sum(_home(trip, homes_of)[1] for trip in trips))
        used = products.index(trips[-1][-1], start) + 1
        found = [_home(trip, homes_of)[0] for trip in trips]
        if len({*found} - {None}) >= least:
            _add_run(towers, dict(zip(found, trips, strict=True)), least)
        elif own := _own_factors(trips):
            homes |= {factor: (len(towers), layer) for factor, layer in own.items()}
            towers.append([[trip] for trip in trips])
    return [whole for tower in towers if len(whole := _whole_layers(tower)) >= least]


def _stretches(products: list[Any], least: int) -> Iterator[tuple[int, int, int]]:
    """The start, the stop and the period of each stretch that repeats itself, from first to last."""
    numbers: dict[Hashable, int] = {}
    forms = [numbers.setdefault(form_of(op), len(numbers)) for op in products]
    places, ranks = defaultdict[int, list[int]](list), []
    for place, form in enumerate(forms):
        ranks.append(len(places[form]))
        places[form].append(place)
    start = 0
    while start < len(forms):
        stops: dict[int, int] = {}
        for again in places[forms[start]][ranks[start] + 1 : ranks[start] + 1 + _MOST_TRIED]:
            period, stop = again - start, again
            if any(period % shorter == 0 and stops[shorter] > again for shorter in stops):
                continue
            while stop < len(forms) and forms[stop] == forms[stop - period]:
                stop += 1
            if stop - start >= least * period:
                stops[period] = stop
        if stops:
            period = max(stops, key=stops.__getitem__)
            while start and forms[start - 1] == forms[start - 1 + period]:
                start -= 1
            yield start, stops[period], period
            start = stops[period]
        else:
            start += 1


def _period_of_homes(read: list[list[tuple[int, int]]], shortest: int, least: int) -> int | None:
    """The usual distance between the first reads of two layers of a tower. `read` has the layers of each product."""
    firsts = defaultdict[int, dict[int, int]](dict)
    for place, homes in enumerate(read):
        for tower, layer in homes:
            firsts[tower].setdefault(layer, place)
    gaps = Counter(later - earlier for each in firsts.values() for earlier, later in pairwise(each.values()))
    fitting = [gap for gap in gaps if gap and gap % shortest == 0 and gap * least <= len(read)]
    # So many layers have one gap fewer, and the stretch may begin within the first.
    return max([gap for gap in fitting if gaps[gap] >= least - 2], key=gaps.__getitem__, default=None)


def _period_of_all_ops(places: list[int], shortest: int) -> int:
    """The multiple of `shortest` at which the ops between the products repeat best. A layer's products may be alike."""
    gaps = [later - earlier for earlier, later in pairwise(places)]

    def regularity(period: int) -> float:
        inner = _trips(gaps, period)[1:-1]
        return sum(map(eq, inner, inner[1:])) / (len(inner) - 1)

    periods = range(shortest, len(places) // _MANY_TRIPS + 1, shortest)
    return max(periods[:_MOST_TRIED], key=regularity, default=shortest)


def _trips(products: list[Any], period: int) -> list[Trip]:
    return [products[start : start + period] for start in range(0, len(products) - period + 1, period)]


def _factors(product: Any) -> Iterator[SSAValue]:
    """The values of which `product` reads a view."""
    for value in operands_of(product):
        while isinstance(owner := value.owner, _VIEWS):
            value = operands_of(owner)[value.index]  # type: ignore[attr-defined]
        yield value


def _own_factors(trips: list[Trip]) -> dict[SSAValue, int]:
    """The trip of each factor that only one reads. Trips without weights of their own are time steps, and get none."""
    pairs = dict.fromkeys((factor, layer) for layer, trip in enumerate(trips) for op in trip for factor in _factors(op))
    readers = Counter(factor for factor, _ in pairs)
    own = {factor: layer for factor, layer in pairs if readers[factor] == 1}
    return (
        own if len({layer for factor, layer in own.items() if isinstance(factor, BlockArgument)}) == len(trips) else {}
    )


def _home(trip: Trip, homes_of: dict[Any, list[tuple[int, int]]]) -> tuple[tuple[int, int] | None, int]:
    """The layer of which a trip reads most factors, and their number."""
    return next(iter(Counter(home for op in trip for home in homes_of[op]).most_common(1)), (None, 0))


def _add_run(towers: list[Tower], trips: dict[tuple[int, int] | None, Trip], least: int) -> None:
    for number in {home[0] for home in trips if home}:
        tower = towers[number]
        runs = max(map(len, tower))
        layers = [layer for layer in range(len(tower)) if (number, layer) in trips and len(tower[layer]) == runs]
        if len(layers) >= least:
            for layer in layers:
                tower[layer].append(trips[number, layer])


def _whole_layers(tower: Tower) -> Tower:
    """The layers that are in every run. One that needs fewer gradients, as the first often does, is not."""
    runs = max(map(len, tower))
    return [layer for layer in tower if len(layer) == runs]
