"""PyTorch, which is optional, and its global settings."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_SETTINGS = threading.RLock()  # they belong to the process, so threads take turns


def require_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            "mmdapps.generative needs PyTorch. Install the extra: pip install 'mmdapps[torch]'."
        ) from error
    return torch


@contextmanager
def isolated(rng: np.random.Generator, threads: int = 1) -> Iterator[None]:
    """Seed PyTorch and set its thread count, and put both back afterwards."""
    torch = require_torch()
    with _SETTINGS, torch.random.fork_rng(devices=[]):
        before = torch.get_num_threads()
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)
