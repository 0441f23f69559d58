"""Which networks each of the paper's methods uses."""

from torch import nn

from pycsgan import models
from pycsgan.training.paper.options import Inverse, Prior
from pycsgan.training.paper.task import Task


def make_generator(prior: Prior, task: Task) -> nn.Module:
    """The generator of an adversarial method."""
    if prior.method == "mlpgan":
        return models.DenseGenerator(task.shape, prior.latent, (prior.width,), pixels=task.pixels)
    if prior.conditional:
        return models.ConditionalGenerator(
            task.shape, task.measurements, prior.latent, prior.width, task.pixels
        )
    return models.Generator(task.shape, prior.latent, prior.width, task.pixels)


def make_discriminator(prior: Prior, task: Task) -> nn.Module:
    """A logit's network for minimax training, or BEGAN's auto-encoder."""
    if prior.method == "mcdcbegan":
        return models.ConditionalAutoencoder(
            task.shape, task.measurements, prior.code, prior.width, task.pixels
        )
    return _encoder(prior, task, 1, prior.conditional)


def make_inverse(prior: Prior, inverse: Inverse, task: Task) -> nn.Module:
    """G+: the body of the discriminator (or of the VAE's encoder) with a head as wide as z."""
    inverse.check_suits(prior)
    return _encoder(prior, task, prior.latent, inverse.conditional)


def _encoder(prior: Prior, task: Task, outputs: int, conditional: bool) -> nn.Module:
    if prior.method == "mlpgan":
        return models.DenseEncoder(task.shape, outputs, pixels=task.pixels)
    if prior.method == "vae":
        hidden = (prior.width, prior.width)
        return models.DenseEncoder(task.shape, outputs, hidden, nn.Softplus, task.pixels)
    if conditional:
        return models.ConditionalEncoder(
            task.shape, task.measurements, outputs, prior.width, task.pixels
        )
    return models.Encoder(task.shape, outputs, prior.width, task.pixels)
