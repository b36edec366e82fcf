"""Kernels. With r = ‖x − y‖ / bandwidth, each is a function of r; ``a + b`` is their mean."""

from mmdapps.core.kernels import Cauchy, Custom, Gaussian, Inverse, Kernel, Laplace, Sum

__all__ = ["Cauchy", "Custom", "Gaussian", "Inverse", "Kernel", "Laplace", "Sum"]
