"""python -m rfijax.train --config=configs/rfinet.py

RFI-Net as Yang et al. (2020) trained it: Adam at 1e-4 in ten steps of 0.9, and batches of 8 HIDE tiles.
The paper has an F1 of 96.67%. This size is not measured; rfinet_small is (docs/results.md).
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.schedule = "staircase"
    return config
