"""Slow, plain NumPy versions of the classical flaggers, in float64. Images are [time, freq]."""

import numpy as np
from scipy import ndimage

FALLOFF = 0.75 ** np.arange(9)


def noise_level(image, ignore):
    values = np.sort(image[~ignore].astype(float))
    if not values.any():
        return 1.0
    return 1.0541 * np.sqrt(np.mean(np.minimum(values, values[int(0.9 * len(values))]) ** 2) / 2)


def line_pass(values, flagged, length, threshold, two_sided=True):
    out = flagged.copy()
    if length <= len(values):
        total, n = (np.convolve(x, np.ones(length), "valid") for x in (values * ~flagged, ~flagged))
        for start in np.flatnonzero((np.abs(total) if two_sided else total) > n * threshold):
            out[start : start + length] = True
    return out


def sumthreshold(image, threshold, missing):
    """Missing samples are cut out of their lines, and a spectrum is filled up with zeros."""
    image, mask = np.where(missing, 0, image), np.zeros(image.shape, bool)
    for k, share in enumerate(FALLOFF):
        for f in range(image.shape[1]):
            present = ~missing[:, f]
            mask[present, f] = line_pass(image[present, f], mask[present, f], 2**k, threshold * share)
        for t in range(image.shape[0]):
            order = np.argsort(missing[t], kind="stable")
            mask[t, order] = line_pass(image[t, order], mask[t, order], 2**k, threshold * share)
    return mask & ~missing


def smooth(image, ignore, reaches, variances):
    planes = [np.where(ignore, 0, image), (~ignore).astype(float)]
    for axis in (0, 1):
        taps = np.exp(-(np.arange(-reaches[axis], reaches[axis] + 1) ** 2) / (2 * variances[axis]))
        planes = [ndimage.convolve1d(plane, taps, axis, mode="constant") for plane in planes]
    return np.divide(*planes, out=np.zeros(image.shape), where=planes[1] > 0)


def background(image, ignore):
    masked = np.ma.array(image, mask=ignore)
    bins = np.ma.stack([masked[t : t + 3].mean(0) for t in range(0, len(image), 3)])
    return np.repeat(smooth(bins.data, np.ma.getmaskarray(bins), (10, 15), (2.5, 5)), 3, 0)[: len(image)]


def rms(image, ignore, axis):
    return np.sqrt(np.ma.array(image**2, mask=ignore).mean(axis).filled(np.nan))


def running_median(values, reach):
    windows = (values[max(t - reach, 0) : t + reach + 1] for t in range(len(values)))
    return np.array([np.median(w[~np.isnan(w)]) if (~np.isnan(w)).any() else np.nan for w in windows])


def outliers(values, centre, sigmas):
    live = ~np.isnan(values)
    while live.any():
        distance = np.abs(values - centre(values[live]))
        far = live & (distance > sigmas * np.sqrt(np.mean(distance[live] ** 2)))
        if not far.any():
            break
        live &= ~far
    return ~live & ~np.isnan(values)


def odd_times(image, ignore, sigmas):
    values = rms(image, ignore, 1)
    return outliers(values - running_median(values, 255), lambda _: 0, sigmas)[:, None]


def grow(mask, missing):
    eta = np.float32(0.2)
    for _ in range(2):
        scores = np.where(missing, (eta - 1) * np.float32(0.1), np.where(mask, eta, eta - 1))
        sums = np.cumsum(np.pad(scores, ((1, 0), (0, 0))), 0, np.float32)
        mask = np.array([sums[i + 1 :].max(0) >= sums[: i + 1].min(0) for i in range(len(mask))]) & ~missing
        mask, missing = mask.T, missing.T
    return mask


def strategy(amplitude, missing):
    residual = amplitude = np.where(missing, 0, amplitude.astype(float))
    ignore = missing
    for factor in (4, 2):
        ignore = sumthreshold(residual, 6 * factor * noise_level(residual, ignore), missing) | missing
        channels = outliers(rms(residual, ignore, 0), np.median, 3 * factor)
        ignore = ignore | odd_times(residual, ignore, 3.5) | channels
        residual = amplitude - background(amplitude, ignore)
    mask = grow(sumthreshold(residual, 6 * noise_level(residual, ignore), missing), missing) | missing
    return mask | odd_times(residual, mask, 4)


def seek(image, first_threshold):
    excess, mask = np.abs(image - np.median(image, 0)).astype(float), np.zeros(image.shape, bool)
    for eta in (0.5, 0.55, 0.62, 0.75, 1):
        residual = excess - smooth(excess, mask, (10, 10), (15**2, 7.5**2))
        mask |= residual > first_threshold / eta
        for index in range(2, 8):
            threshold = first_threshold / (eta * 1.5 ** np.log2(index))
            for values, flags in (*zip(residual.T, mask.T, strict=True), *zip(residual, mask, strict=True)):
                flags[:-1] = line_pass(values[:-1], flags[:-1], 2 ** (index - 1), threshold, two_sided=False)
    return ndimage.binary_dilation(mask, np.ones((2, 2)), iterations=2)


def overlap(a, b):
    """Intersection over union."""
    return (a & b).sum() / (a | b).sum()
