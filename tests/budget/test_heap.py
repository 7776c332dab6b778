"""Freed blocks go back to the system where their copies could break a budget."""

from unittest import mock

from lazyhlo.runtime import heap


def test_the_largest_kept_block_only_falls_and_only_for_a_tight_budget(monkeypatch):
    monkeypatch.setattr(heap, "_mallopt", mallopt := mock.Mock())
    monkeypatch.setattr(heap, "_largest_kept", 2**25)
    monkeypatch.setattr("os.cpu_count", lambda: 2)

    def thresholds_after(budget, peak):
        heap.keep_heap_within(budget, peak, "")
        return [call.args[1] for call in mallopt.call_args_list if call.args[0] == heap._M_MMAP_THRESHOLD]

    assert thresholds_after(10**10, 10**8) == []
    (first,) = thresholds_after(5 * 10**7, 3 * 10**7)
    assert first <= 25 * 10**6 / 2
    assert thresholds_after(10**8, 3 * 10**7) == [first]
    assert thresholds_after(1000, 1000) == [first, 2**17]
