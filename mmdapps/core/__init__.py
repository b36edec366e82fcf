"""Kernels, features, objectives, optimisers and covariance. Knows no application."""
