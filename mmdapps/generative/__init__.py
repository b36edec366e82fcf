"""Neural networks that turn uniform noise into data, trained by MMD. They need PyTorch."""

from mmdapps.generative.fit import fit
from mmdapps.generative.loss import bandwidth_mixture, mmd_loss
from mmdapps.generative.network import Network
from mmdapps.generative.result import GeneratorFit

__all__ = ["GeneratorFit", "Network", "bandwidth_mixture", "fit", "mmd_loss"]
