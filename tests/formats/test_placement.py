import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rfijax import UsageError
from rfijax.formats.placement import Region
from rfijax.formats.rows import RowPlacement
from rfijax.formats.selection import Selection

limits = st.integers(1, 12)


def check_split(place, stored, waterfalls, steps):
    copy, samples = np.full_like(stored, -1), 0
    for part in place.split(waterfalls, steps):
        block = part.gather(stored)
        assert block.shape == part.shape and len(block) <= waterfalls and block.shape[2] <= steps
        part.scatter(copy, block)
        samples += part.samples
    assert samples == stored.size
    np.testing.assert_array_equal(copy, stored)


@given(st.permutations("bbpttf"), limits, limits)
def test_the_parts_of_a_region_cover_it_once(axes, waterfalls, steps):
    stored = np.arange(720).reshape(2, 3, 4, 5, 3, 2)
    check_split(Region.whole(stored.shape, "".join(axes)), stored, waterfalls, steps)


@given(st.permutations(range(35)), limits, limits)
def test_the_parts_of_shuffled_rows_cover_them_once(cells, waterfalls, steps):
    waterfall, step = np.divmod(cells[:30], 7)
    place = RowPlacement("mask", (5, 2, 7, 3), np.arange(30), waterfall, step)
    check_split(place, np.arange(180).reshape(30, 3, 2), waterfalls, steps)


@pytest.mark.parametrize(
    ("items", "rows"),
    [
        ("0", [0, 1]),
        ([0, "m002"], [0, 1, 2, 3]),
        ("2~3", [1, 2, 3]),
        ("2-9; 1", [0, 1, 2, 3]),
        ("!0", [2, 3]),
        ("M*, !3", [0, 1, 2]),
    ],
)
def test_antennas_are_chosen_by_number_range_or_name(items, rows):
    pairs, names = np.array([[0, 0, 1, 2], [1, 2, 2, 3]]), {0: "m000", 1: "m001", 2: "m002", 3: "x"}
    assert np.flatnonzero(Selection(antennas=items).chosen("antennas", *pairs, names=names)).tolist() == rows


@pytest.mark.parametrize("items", ["7", "3C286", "", "0,nope", "["])
def test_what_the_file_lacks_is_refused_with_what_it_has(items):
    with pytest.raises(UsageError, match=r"none of its fields: 0 \(3C48\), 1"):
        Selection(fields=items).chosen("fields", np.array([0, 1]), names={0: "3C48"})


NUMERALS = {0: "1", 1: "2", 2: "0001-3", 3: "3", 4: "77"}


@pytest.mark.parametrize("items", ["1", 1, "!1", "1~2", "0001-3"])
def test_digits_that_are_one_fields_name_and_anothers_number_are_refused(items):
    with pytest.raises(UsageError, match=r"by number 1 \(2\).* and by name .*; write number=.* or name="):
        Selection(fields=items).chosen("fields", np.arange(5), names=NUMERALS)


@pytest.mark.parametrize(
    ("items", "rows"),
    [("name=1", [0]), ("number=1", [1]), ("name=1~2", [0, 1]), ("!number=1-3", [0, 4]), ("3,77", [3, 4]), ("0", [0])],
)
def test_digits_with_one_meaning_select_it(items, rows):
    assert np.flatnonzero(Selection(fields=items).chosen("fields", np.arange(5), names=NUMERALS)).tolist() == rows
