"""Example data that load without a network: ``datasets.load("index_returns")``."""

from mmdapps.io.datasets import describe, load, names

__all__ = ["describe", "load", "names"]
