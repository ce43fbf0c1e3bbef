"""The simulated SKA1-LOW-like array: its site, stations, band, pointing and RFI sets. No JAX."""

import math

import numpy as np

LONGITUDE = math.radians(116.76445)
LATITUDE = math.radians(-26.825)
HEIGHT = 300.0
MAX_STATIONS = 512
STATION_DIAMETER = 38.0

FIRST_FREQ = 150e6
CHANNEL_WIDTH = 781_250 / 144
INTEGRATION = 0.85
CORRELATIONS = {1: ("XX",), 2: ("XX", "YY"), 4: ("XX", "XY", "YX", "YY")}

# The complex noise's standard deviation, sqrt(mean |noise|^2), in Jy, for stations with an SEFD of 2500 Jy.
SIGMA = 2500 / math.sqrt(CHANNEL_WIDTH * INTEGRATION)
# The weakest and the strongest RFI amplitude of each set, in units of SIGMA.
RFI_SETS = {1: (2.0, 50.0), 2: (5.0, 500.0), 3: (10.0, 10_000.0)}

# Observations start at the epoch J2000, in seconds of modified Julian date, so that their UVW need no precession.
START = 51_544.5 * 86_400
EARTH_SPIN = 7.2921159e-5
GREENWICH_SIDEREAL_TIME = math.radians(280.46061837)  # at START
RIGHT_ASCENSION = (GREENWICH_SIDEREAL_TIME + LONGITUDE) % (2 * math.pi)
DECLINATION = math.radians(-27.0)


def freqs(channels: int) -> np.ndarray:
    """The channels' centres [freq] in Hz."""
    return FIRST_FREQ + CHANNEL_WIDTH * np.arange(channels)


def ground_positions(stations: int) -> np.ndarray:
    """[station, (east, north)] in metres: a sunflower spiral, which fills a core of 1 km radius with no overlap."""
    index = np.arange(stations)
    radius, angle = 44 * np.sqrt(index + 0.5), index * math.pi * (3 - math.sqrt(5))
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], -1)


def geocentric_positions(stations: int) -> np.ndarray:
    """[station, (x, y, z)] in metres, in the ITRF."""
    from astropy.coordinates import EarthLocation

    site = EarthLocation.from_geodetic(math.degrees(LONGITUDE), math.degrees(LATITUDE), HEIGHT)
    east = np.array([-math.sin(LONGITUDE), math.cos(LONGITUDE), 0])
    north = np.array([*(-math.sin(LATITUDE) * np.array([east[1], -east[0]])), math.cos(LATITUDE)])
    return np.array([x.to_value("m") for x in site.geocentric]) + ground_positions(stations) @ np.stack([east, north])
