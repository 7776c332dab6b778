"""The table of XLA's faults. `docs/xla-faults.md` describes each by name, and a test shows it in plain jaxlib."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.passes.framework.target import version_numbers
from lazyhlo.passes.guards import (
    arithmetic,
    buffers,
    calls,
    convolutions,
    editing,
    indices,
    loops,
    simplifier,
    solvers,
    sorting,
)

Version = tuple[int, ...]
DISABLED_PASSES = "xla_disable_hlo_passes"
_LIBRARY_FUSIONS = "xla_cpu_experimental_ynn_fusion_type"
_CPU, _GPU, _EVERYWHERE = ("cpu",), ("gpu",), ("cpu", "gpu", "tpu")


class Fault(NamedTuple):
    name: str
    fixed_in: Version | None
    """The first jaxlib that was seen to be right."""
    rewrite: Callable[[ModuleOp], int] | None = None
    """Changes the places that could meet the fault, and gives their number."""
    option: tuple[str, str] | None = None
    """A compile option that takes a list, and the entries that avoid the fault."""
    platforms: tuple[str, ...] = ("cpu", "gpu")
    """These two share their passes on HLO and their emitters. A TPU gets only the guards that are ordinary ops."""


FAULTS = (
    # The reshape mover leaves pairs of transposes for the simplifier to cancel, and without it adds more at each round.
    Fault("simplifier", None, simplifier.stand_in, option=(DISABLED_PASSES, "algsimp,reshape-mover")),
    Fault(
        "library-reductions",
        None,
        option=(_LIBRARY_FUSIONS, "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"),
        platforms=_CPU,
    ),
    Fault("deep-calls", None, calls.flatten_deep_calls, platforms=_EVERYWHERE),
    Fault("negative-padding", (0, 12, 2), convolutions.crop_first, platforms=_CPU),
    Fault("skipped-padding", None, convolutions.restore_nan_of_padding, platforms=_CPU),
    Fault("integer-convolution", None, convolutions.convolve_digits, platforms=_GPU),
    Fault("narrow-indices", (0, 12, 2), indices.widen_indices),
    Fault("empty-index", (0, 12, 2), indices.name_a_start, platforms=_EVERYWHERE),
    Fault("trip-count", (0, 12, 2), loops.hide_conditions),
    Fault("associative-scan", None, loops.scan_in_order, platforms=_CPU),
    Fault("folded-atan2", None, arithmetic.avoid_the_origin, platforms=_EVERYWHERE),
    Fault("folded-bitcast", (0, 11, 2), arithmetic.unpack_at_run_time, platforms=_EVERYWHERE),
    Fault("added-zero", None, arithmetic.clear_the_sign_of_zero),
    Fault("approximate-division", None, arithmetic.keep_whole_quotients, platforms=_GPU),
    Fault("integer-power", None, arithmetic.raise_by_digits),
    Fault("negative-zeta", None, arithmetic.mirror_negative_terms, platforms=_EVERYWHERE),
    Fault("sort-as-top-k", None, sorting.keep_equal_zeros),
    Fault("two-bit-sort", None, sorting.sort_whole_bytes),
    Fault("overlapping-update", (0, 12, 2), buffers.finish_updates_first),
    Fault("shared-scatter-operand", None, buffers.separate_scatter_operands),
    Fault("batched-solvers", None, solvers.solve_on_one_thread, platforms=_CPU),
    Fault("dropped-barrier", (0, 11, 2), editing.store_materialized, platforms=_CPU),
)


def faults_of(platform: str, version: Version) -> list[Fault]:
    return [
        fault
        for fault in FAULTS
        if platform in fault.platforms and (fault.fixed_in is None or version < fault.fixed_in)
    ]


def guarding_options(platform: str, jaxlib: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for name, entries in filter(None, (fault.option for fault in faults_of(platform, version_numbers(jaxlib)))):
        options[name] = f"{options[name]},{entries}" if name in options else entries
    return options
