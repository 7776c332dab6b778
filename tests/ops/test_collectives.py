import pytest
from op_example import Example
from op_family import Family

PAIRS = "replica_groups = [[0, 2], [1, 3]]"
GLOBAL = "channel_handle = {handle = 1, type = 1}, use_global_device_ids = true"


class TestCollectives(Family):
    valid = (
        f"all_gather 2x3xf32 {{all_gather_dim = 1, {PAIRS}, group_size = 2}} => 2x6xf32",
        f"all_gather 2x3xf32, 4xi8 {{all_gather_dim = 0, {PAIRS}, {GLOBAL}, group_size = 2}} => 4x3xf32, 8xi8",
        "all_reduce 4xf32, 2xf32 {replica_groups = [[0, 1], [2, -1]]} | f32, f32 -> f32 => 4xf32, 2xf32",
        "all_reduce 4xf32 {replica_groups = []} | f32, f32 -> f32 => 4xf32",
        f"collective_reduce 4xf32, 1xi32 {{{PAIRS}, has_dynamic_root = true}} | f32, f32 -> f32 => 4xf32",
        f"reduce_scatter 4x3xf32 {{scatter_dimension = 0, {PAIRS}, {GLOBAL}}} | f32, f32 -> f32 => 2x3xf32",
        f"all_to_all 4x3xf32 {{split_dimension = 0, concat_dimension = 1, split_count = 2, {PAIRS}}} => 2x6xf32",
        "collective_broadcast 4xf32 {replica_groups = [[2, 1]]} => 4xf32",
        "collective_permute 4xf32 {source_target_pairs = [[0, 1], [1, 2]]} => 4xf32",
        "replica_id => ui32",
        "partition_id => ui32",
    )
    invalid = (
        "all_gather 2xf32 {all_gather_dim = 0, replica_groups = []} !! needs group_size",
        f"all_gather 2xf32 {{all_gather_dim = 0, {PAIRS}, group_size = 3}} !! has group_size = 3, but groups of 2",
        "all_gather 2xf32 {all_gather_dim = 0, replica_groups = [[0, 0]]} !! repeats an id in replica_groups",
        "all_gather 2xf32 {all_gather_dim = 0, replica_groups = [[0, 2]]} !! needs the ids 0 to 1 in replica_groups",
        f"all_reduce 4xf32 {{{PAIRS}, use_global_device_ids}} | f32, f32 -> f32 !! needs a positive channel handle",
        f"reduce_scatter 3xf32 {{scatter_dimension = 0, {PAIRS}}} | f32, f32 -> f32 !! into 2 equal parts",
        f"all_to_all 4xf32 {{split_dimension = 0, concat_dimension = 0, split_count = 4, {PAIRS}}} !! but groups of 2",
        "collective_permute 4xf32 {source_target_pairs = [[0, 1], [2, 1]]} !! repeats a target",
        "collective_permute 4xf32 {source_target_pairs = [[0, 2147483648]]} !! needs each target to be from 0 to",
    )
    # The verifier knows no group size, checks only one operand of some ops, and ignores the precision of floats.
    only_ours = (
        "group_size",
        "positive channel handle",
        "cannot gather along",
        "has all_gather_dim",
        "cannot accumulate",
        "its body to take",
        "cannot split",
        "cannot scatter",
        "takes at least 2 operands",
        "the roots",
    )
    # Before jaxlib 0.12, collective_broadcast has one operand.
    only_theirs = ("requires one result", "requires a single operand")


@pytest.mark.parametrize(("channel", "has_effects"), [("", False), (f", {GLOBAL}", True)])
def test_only_a_channel_is_an_effect(channel, has_effects):
    example = Example.read(f"all_gather 2xf32 {{all_gather_dim = 0, {PAIRS}{channel}}} => 4xf32")
    assert example.record.has_own_effects(example.attrs) == has_effects
