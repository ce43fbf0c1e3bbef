import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rfijax.formats.rows import grids, number


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.sampled_from([0.0, 1.0, 2.0])), min_size=1))
def test_every_row_has_a_place_of_its_own_in_time_order(table):
    source, time, interval = map(np.array, zip(*table, strict=True))
    placed = []
    for rows, waterfall, step in grids(source, time, interval):
        placed += rows.tolist()
        assert set(waterfall) == set(range(waterfall.max() + 1))
        for index in set(waterfall):
            mine = waterfall == index
            assert len(set(source[rows][mine])) == 1
            assert len(set(step[mine])) == mine.sum()
            assert (np.diff(time[rows][mine][np.argsort(step[mine])]) > 0).all()
    assert sorted(placed) == list(range(len(table)))


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 2)), min_size=1))
def test_number_ranks_combinations(pairs):
    ranked = sorted(set(pairs))
    assert number(list(np.array(pairs).T)).tolist() == [ranked.index(pair) for pair in pairs]


@pytest.mark.parametrize(
    ("second", "interval", "steps"),
    [
        ([0, 1, 4, 5], 1, [[0, 1, 2, 3, 4, 5, 0, 1, 4, 5]]),  # missing rows leave a gap
        ([1, 4], 3, [[0, 1, 2, 3, 4, 5], [0, 1]]),  # an averaged baseline has an axis of its own
        ([0.1, 1.1, 2.1, 3.1, 4.1, 5.1], 1, [[0, 1, 2, 3, 4, 5] * 2]),  # offset time stamps do not interleave
    ],
)
def test_time_axes(second, interval, steps):
    source = np.array([0] * 6 + [1] * len(second))
    found = grids(source, np.array([*range(6), *second]), np.where(source, interval, 1.0))
    assert [step.tolist() for _, _, step in found] == steps
