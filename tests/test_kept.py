"""The list of bright things that a mask left alone."""

import numpy as np
import pytest

from rfijax.flagging.kept import MOST, bright_things
from rfijax.methods.context import Context

TIMES, FREQS = 0.5 * np.arange(400), np.linspace(1.5e9, 1.2e9, 256)
T, F = np.arange(400)[:, None], np.arange(256)


def bell(x):
    return np.exp(-0.5 * x**2)


def listed(sky, keep, mask=False):
    noise = np.random.default_rng(0).normal(size=(1, 1, 400, 256))
    data = (np.exp(0.3 * np.sin(F / 40)) * (50 + sky + noise)).astype("f4")
    context = Context(freqs=FREQS, times=TIMES, keep=frozenset(keep))
    return bright_things(data, np.broadcast_to(mask, data.shape), context)


@pytest.mark.parametrize(
    ("kind", "sky", "step", "channel"),
    [
        ("line", 30 * bell((F - 90) / 1.5), 200, 90),
        ("pulse", 8 * bell((T - 100 - F / 3) / 2), 140, 120),
        ("burst", 20 * bell((T - 300) / 15) * bell((F - 60) / 20), 300, 60),
        ("transit", 20 * bell((T - 50) / 3), 50, 128),
    ],
)
def test_each_kind_is_named_and_placed(kind, sky, step, channel):
    (thing,) = listed(sky, {"lines", f"{kind}s"})
    assert thing.kind == kind
    assert thing.seconds[0] < TIMES[step] < thing.seconds[1]
    assert thing.freqs[0] < FREQS[channel] < thing.freqs[1]
    assert thing.snr == pytest.approx(np.sqrt(np.square(sky + 0 * T + 0 * F).sum()), rel=0.3)


def test_noise_and_what_is_flagged_are_not_listed():
    keep, sky = {"lines", "pulses", "bursts", "transits"}, 20.0 * ((abs(T - 300) < 9) | (F == 40))
    assert listed(0, keep) == listed(sky, keep, sky > 0) == listed(sky, ()) == []


def test_the_list_is_short_and_brightest_first():
    things = listed((1 + T / 20) * (T % 25 == 0), {"pulses"})
    assert len(things) == MOST
    assert [thing.steps[0] for thing in things[:2]] == [372, 348]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 2, 1, 70), (9, 4, 70, 1), (0, 1, 8, 8)])
@pytest.mark.parametrize("value", [0, np.nan, 1e38, 1j])
def test_odd_data(shape, value):
    data = np.full(shape, value)
    assert bright_things(data, np.isnan(data), Context()) == []
