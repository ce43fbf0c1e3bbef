"""python -m rfijax.train --config=configs/rfinet_no_residual.py

RFI-Net without the short cuts of its residual units.
"""

from ml_collections import ConfigDict

from rfijax.configs import rfinet


def get_config() -> ConfigDict:
    config = rfinet.get_config()
    config.model_settings["residual"] = False
    return config
