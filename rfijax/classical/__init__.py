"""Flaggers that need no network: pure functions of arrays."""
