"""python -m rfijax.train --config=configs/knn.py

k nearest neighbours on the scaled 3x3 neighbourhood of each sample, fitted on a subsample. It takes no steps.
Measured: an F1 of 79.91% on the whole test split (docs/results.md).
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "knn"
    config.eval_examples = 8
    return config
