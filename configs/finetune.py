"""python -m rfijax.train --config=configs/finetune.py

Adapts `lite` to the files in --config.dataset_options.path. `rfijax finetune` runs it, with tiles that fit the files.
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = config.scaling = config.start_from = "lite"
    config.dataset = "files"
    config.dataset_options = {"validation_share": 0.15, "test_share": 0.15, "max_tiles": 256}
    config.num_steps = 1000
    config.learning_rate = 5e-4
    config.clip_norm = 1.0
    config.schedule = "cosine"
    config.warmup = 0.05
    config.export = "best"
    config.eval_examples = 512
    config.eval_every = 100
    config.checkpoint_every = 500
    return config
