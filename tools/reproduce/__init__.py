"""Redoes the experiments of Yang et al. (2020) and Sun et al. (2022)."""
