"""Whole scans of an interferometer, in physical units. Each is a pure function of a NumPy random generator.

Strengths are in sigmas: the noise in the real part of one visibility. This is NumPy rather than JAX because most
transmitters light a few channels of their own, and only those are computed.
"""
