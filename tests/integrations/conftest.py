import gc
import os

import pytest

# Both libraries report usage and errors to their makers unless told not to, and read this when they are imported.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}


@pytest.fixture(autouse=True)
def quick_garbage_collection():
    """Hugging Face's Trainer collects several times a run, and each time would go through every loaded library."""
    gc.freeze()
    yield
    gc.unfreeze()
