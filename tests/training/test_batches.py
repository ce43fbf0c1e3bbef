import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rfijax.errors import RfijaxError
from rfijax.models import scaling
from rfijax.training import feeds, items, loop
from rfijax.training.order import Order
from rfijax.training.steps import IGNORED
from tests.training import toy


@given(st.integers(0, 99), st.integers(1, 20), st.integers(1, 30), st.integers(0, 19))
def test_each_epoch_has_every_item_once_wherever_reading_starts(seed, count, batch_size, step):
    order = Order(seed, count, batch_size, (3, 0))
    picks = order.picks(0, 20)
    np.testing.assert_array_equal(order.picks(step, 20 - step), picks[step:])
    epochs = picks[:count, :, 0].reshape(-1, count)
    assert (np.sort(epochs) == np.arange(count)).all()
    assert picks[..., 1:].min() >= 0
    assert (picks[..., 1:] <= order.slack).all()


def test_epochs_and_seeds_are_shuffled_differently_and_crops_reach_the_edges():
    picks = np.concatenate([Order(seed, 50, 50, (3,)).picks(0, 2) for seed in (0, 1)])
    assert len(np.unique(picks[..., 0], axis=0)) == 4
    assert set(picks[..., 1].ravel()) == {0, 1, 2, 3}


@given(st.integers(0, 30), st.integers(0, 60), st.integers(1, 9), st.tuples(st.integers(1, 12), st.integers(1, 12)))
def test_dispatches_cover_each_step_once_and_stop_at_every_period(start, stop, longest, periods):
    runs = list(loop.dispatches(start, stop, longest, periods))
    assert [first + i for first, count in runs for i in range(count)] == list(range(start, stop))
    assert all(count <= longest for _, count in runs)
    assert all(step % period for first, count in runs for step in range(first + 1, first + count) for period in periods)


@pytest.mark.parametrize("kind", [feeds.Resident, feeds.Streamed])
@pytest.mark.parametrize("crop", [(), (2, 3)])
def test_feeds_give_the_slices_that_the_order_names(kind, crop):
    labels = np.arange(5 * 4 * 6, dtype=np.uint8).reshape(5, 4, 6)
    features = np.stack([labels, -1.0 * labels], -1).astype(np.float32)
    order = Order(0, 5, 3, (2, 3) if crop else ())
    feed = kind(items.Items(features, labels), order, crop)
    batch = feed.take(feed.supply(4, 2), 1)
    for row, (item, *corner) in enumerate(order.picks(5, 1)[0]):
        window = (item, *(slice(start, start + size) for start, size in zip(corner, crop, strict=True)))
        np.testing.assert_array_equal(batch[0][row], features[window])
        np.testing.assert_array_equal(batch[1][row], labels[window])


def test_fractions_are_nested_and_never_empty():
    parts = [set(items.fraction(range(100), share, seed=3)) for share in (0.001, 0.07, 0.5, 1)]
    assert [len(part) for part in parts] == [1, 7, 50, 100]
    assert parts[0] < parts[1] < parts[2] < parts[3]


def test_items_are_scaled_as_for_flagging_and_leave_out_missing_samples(tmp_path):
    (example,) = toy.examples(1, 0)
    dead = example._replace(missing=np.ones_like(example.missing))
    images, samples = (
        items.prepare([dead, example], "amplitude_phase", pointwise=pointwise, scratch=tmp_path)
        for pointwise in (False, True)
    )
    expected = np.asarray(scaling.scale(example.data, example.missing, "amplitude_phase"))
    np.testing.assert_allclose(images.features, expected[None], rtol=1e-5)
    np.testing.assert_array_equal(images.labels[0] == IGNORED, example.missing)
    np.testing.assert_array_equal(samples.features, images.features[0][~example.missing])
    np.testing.assert_array_equal(samples.labels, example.truth[~example.missing])
    assert not any(tmp_path.iterdir())
    with pytest.raises(RfijaxError, match="all its samples are missing"):
        items.prepare([dead], "amplitude_phase", pointwise=True, scratch=tmp_path)
