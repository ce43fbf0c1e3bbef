"""python -m rfijax.train --config=configs/rfinet_no_batch_norm.py

RFI-Net without batch normalisation.
"""

from ml_collections import ConfigDict

from rfijax.configs import rfinet


def get_config() -> ConfigDict:
    config = rfinet.get_config()
    config.model_settings["batch_norm"] = False
    return config
