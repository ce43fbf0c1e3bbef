"""Labelled waterfalls, prepared and read through tfds."""
