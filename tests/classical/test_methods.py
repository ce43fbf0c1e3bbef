import numpy as np
import pytest
from astropy import stats
from astropy.io import fits

import rfijax
from bench import scenes
from tests import reference

SHAPE = (250, 120)  # one shape throughout, to share compiled programs


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("bench.aoflagger_peer", reason="AOFlagger is not installed")


def flag(data, **options):
    return rfijax.flag(data, method="sumthreshold", **options)


def some_flags(seed, share, shape=SHAPE):
    """Band edges, a stretch of time and scattered samples."""
    flags = np.random.default_rng(seed).random(shape) < share
    flags[:, :3] = flags[:, -2:] = flags[100:110] = True
    return flags


@pytest.mark.parametrize("share", [None, 0, 0.1])
def test_strategy_matches_the_reference(share):
    for seed, image in enumerate(scenes.waterfalls(0, 2, *SHAPE)):
        flags = np.zeros(SHAPE, bool) if share is None else some_flags(seed, share)
        assert reference.overlap(flag(image, flags=flags) & ~flags, reference.strategy(image, flags) & ~flags) > 0.995


@pytest.mark.parametrize("share", [None, 0, 0.1])
def test_strategy_matches_aoflagger(peer, share):
    for seed, image in enumerate(scenes.waterfalls(1, 6, *SHAPE)):
        flags = np.zeros(SHAPE, bool) if share is None else some_flags(seed, share)
        image[flags] = np.median(image)  # or AOFlagger may flag whole channels from them
        assert reference.overlap(flag(image, flags=flags) & ~flags, peer.flag(image, flags) & ~flags) >= 0.95


def test_strategy_matches_aoflagger_on_four_polarisations(peer):
    baselines = scenes.waterfalls(2, 12, *SHAPE, complex_=True).reshape(3, 4, *SHAPE)
    for baseline, mask in zip(baselines, flag(baselines, pol_axis=1), strict=True):
        assert (mask == mask[0]).all()
        assert reference.overlap(mask[0], peer.flag(baseline)) >= 0.95


def test_strategy_matches_aoflagger_on_outside_data(peer, shared_data):
    images = [fits.getdata(path).T + np.float32(1) for path in sorted(shared_data.glob("bleien/*.fit*"))]
    images += list(np.load(shared_data / "scenes/hide.npz")["data"])
    assert len(images) == 6
    for image in images:
        assert reference.overlap(flag(image), peer.flag(image)) >= 0.95


def test_bare_kernel_matches_aoflagger(peer):
    for image in scenes.waterfalls(3, 3, 300, 270):
        image -= np.median(image)
        assert reference.overlap(np.asarray(rfijax.sumthreshold(image)), peer.flag(image, bare=True)) >= 0.99


def clean(seed=0):
    return np.random.default_rng(seed).rayleigh(size=SHAPE).astype("f4")


@pytest.mark.parametrize("time", range(1, 5))
def test_a_flagged_spike_does_not_flag_its_channel(time):
    image, flags = clean(), np.zeros(SHAPE, bool)
    image[time, 60], flags[time, 60] = 1e6, True
    assert flag(image, flags=flags)[:, 60].mean() < 0.05


@pytest.mark.parametrize("dropped", [0, np.nan, np.inf])
def test_dropped_data_is_not_taken_for_signal(dropped):
    image = clean() + 20
    lost = (np.random.default_rng(1).random((SHAPE[0], 1)) < 0.6) | (np.arange(SHAPE[1]) // 10 == 4)
    mask = flag(np.where(lost, dropped, image))
    assert mask[lost].all()
    assert mask[~lost].mean() < 0.01


def test_a_dead_polarisation_flags_no_other():
    baseline = scenes.waterfalls(4, 4, *SHAPE, complex_=True)
    alone = flag(baseline[1])
    baseline[[0, 2, 3]] = 0
    mask = flag(baseline, pol_axis=0)
    assert mask[[0, 2, 3]].all()
    assert reference.overlap(mask[1], alone) > 0.999


def test_seek_matches_the_reference():
    image = scenes.waterfalls(5, 1, 70, 90)[0] * 4e9
    expected = reference.seek(image, 1e10)
    assert 0.05 < expected.mean() < 0.6
    assert reference.overlap(rfijax.flag(image, method="seek"), expected) > 0.995


def test_seek_scores_as_in_the_paper_on_genuine_hide_tiles(shared_data):
    with np.load(shared_data / "scenes/hide.npz") as file:
        data, truth = (file[name][..., :256].reshape(-1, 128, 256) for name in ("data", "paper_mask"))
    mask = rfijax.flag(data, method="seek")
    assert (mask & truth).sum() / mask.sum() == pytest.approx(0.9720, abs=0.03)
    assert (mask & truth).sum() / truth.sum() == pytest.approx(0.5864, abs=0.03)


def test_sigma_clip_matches_astropy():
    image, flags = scenes.waterfalls(6, 1, *SHAPE)[0], some_flags(0, 0.1)
    expected = stats.sigma_clip(np.ma.array(image, mask=flags), sigma=3, maxiters=None, cenfunc="mean").mask
    assert reference.overlap(rfijax.flag(image, method="sigma_clip", flags=flags) & ~flags, expected & ~flags) > 0.999
