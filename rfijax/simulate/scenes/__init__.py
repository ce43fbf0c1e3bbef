"""Widely randomised scenes, from which the default flagger learns. Strengths are in noise sigmas."""
