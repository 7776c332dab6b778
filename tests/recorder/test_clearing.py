from recorder_probes import assert_all, counting, filled

import lazyhlo
from lazyhlo.ir.caches import Cache


def test_a_cache_forgets_what_was_used_least_recently():
    cache = Cache(2)
    cache.put((), "first"), cache.put("b", "second"), cache.get(()), cache.put("c", "third")
    assert [cache.get(key) for key in ((), "b", "c")] == ["first", None, "third"]


def test_clearing_the_caches_keeps_every_tensor():
    traces = []
    double = lazyhlo.jit(lambda x: traces.append(x) or x * 2)
    assert_all(double(filled(1)) + 1, 3)
    pending = double(filled(2)) + 1
    lazyhlo.clear_caches()
    with counting() as read:
        assert_all(double(filled(3)) + 1, 7)
    assert (len(traces), read["compiles"]) == (2, 1)
    assert_all(pending + 1, 6)
