"""Posteriors for any fit: the posterior bootstrap, MMD-Bayes and MMD-ABC."""

from mmdapps.bayes.sample import sample
from mmdapps.bayes.summary import summary

__all__ = ["sample", "summary"]
