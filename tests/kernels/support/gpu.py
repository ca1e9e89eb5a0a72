"""The back ends that a GPU suite must exercise."""

import os

import torch

SM90_EXPECTED = os.environ.get("FORCE_SM90") == "1" and torch.cuda.get_device_capability() == (9, 0)

# Stated here and not asked of the dispatcher, so that a back end that goes missing fails the suite.
ROW_BACKENDS = [*(["sm90"] if SM90_EXPECTED else []), "native", "triton", "torch"]
LINEAR_BACKENDS = [name for name in ROW_BACKENDS if name != "native"]
