"""python -m rfijax.train --config=configs/lenet.py

The LeNet of Sun et al. (2022) on (amplitude, phase) pairs. The best epoch on the validation split is exported.
Measured after 2 of its 100 epochs: a test precision of 100% and a recall of 99.93% (docs/results.md).
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "lenet"
    config.scaling = "amplitude_phase"
    config.dtype = "float32"
    config.dataset = "ska_low"
    config.dataset_options = {"rfi_set": 2}
    config.num_steps = 1_312_500  # 100 epochs of 210,000 pairs
    config.batch_size = 16
    config.optimizer = "sgd"
    config.learning_rate = 1e-3
    config.export = "best"
    config.log_every = 1000
    config.checkpoint_every = 13_125
    return config
