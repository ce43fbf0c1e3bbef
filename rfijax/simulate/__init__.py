"""Simulated observations with exact truth: pure functions of a key."""
