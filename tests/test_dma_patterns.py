import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_ops.hardware.dma import strided


def visited(offset, loops):
    words = np.array([offset])
    for count, stride in loops:
        words = np.add.outer(words, np.arange(count) * stride).ravel()
    return words


LOOPS = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 2, 3, 64, 65, 130, 1024]),
        st.sampled_from([-7, 0, 1, 6, 1031, 4096, 2**20, 2**20 + 1]),
    ),
    max_size=4,
)


@settings(max_examples=300)
@given(st.sampled_from([1, 3, 6, 1023, 1024, 1031]), LOOPS)
def test_patterns_are_legal_and_visit_the_same_words_in_order(run, loops):
    while np.prod([count for count, _ in loops]) > 5000:
        loops = loops[1:]
    patterns = strided(10**6, run, loops)

    seen = [visited(p.offset, zip(p.sizes, p.strides, strict=True)) for p in patterns]
    assert np.array_equal(np.concatenate([[], *seen]), visited(10**6, [*loops, (run, 1)]))
    for pattern, words in zip(patterns, seen, strict=True):
        iterations, planes, rows, inner = pattern.sizes
        assert iterations <= 64
        assert planes == rows == 1 or max(rows, inner) <= 1023
        assert all(0 <= stride <= 2**20 for stride in pattern.strides)
        assert all(pattern.strides[axis] for axis in (1, 2) if pattern.sizes[axis] > 1)
        assert (pattern.words, pattern.end) == (len(words), words.max() + 1)


def test_rows_wider_than_a_wrap_field_take_one_descriptor():
    assert len(strided(0, 4000, [(3000, 4096)])) == 1
