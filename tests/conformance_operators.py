"""Conformance cases for every operator, in ADMM and in the other solvers."""

import math
from functools import partial

import numpy as np
import operator_zoo
from layer_zoo import Function, seeded
from torch import nn

from pycsgan import Decoder, Detector, operators
from pycsgan.models import ChannelwiseDense
from pycsgan.solvers.admm import build_admm
from pycsgan.solvers.descent import Descent
from pycsgan.solvers.npgd import build_npgd
from pycsgan.solvers.pgd import build_latent_descent
from pycsgan.solvers.priors import NetworkPrior, WaveletPrior


def denoiser(channels, tile=None):
    """Half its input plus a small bounded term. With a `tile` it takes that size alone."""

    def make():
        mixing = [ChannelwiseDense(4, math.prod(tile))] if tile else []
        layers = nn.Conv2d(channels, 4, 3, 1, 1), nn.ELU(), *mixing, nn.Conv2d(4, channels, 3, 1, 1)
        return Function(lambda x, y, rest: 0.5 * x + 0.2 * rest(x).tanh(), nn.Sequential(*layers))

    return seeded(make)


def any_shape_denoiser(pixels):
    def body(x, y, first, second):
        return 0.5 * x + 0.2 * second(first(x.flatten(1)).tanh()).reshape(x.shape)

    return seeded(lambda: Function(body, nn.Linear(pixels, 5), nn.Linear(5, pixels)))


def admm(prior, operator, iterations=3, tolerance=0.0):
    rho = 0.3 * operator.scale
    return build_admm(prior, operator, rho=rho, iterations=iterations, tolerance=tolerance)


def admm_network(name, random):
    operator = operator_zoo.example(name)[0]
    module = any_shape_denoiser(operator.shape[1])
    return admm(NetworkPrior.of(module, operator.image_shape, len(operator)), operator)


def admm_wavelet(shape, random):
    return admm(WaveletPrior(0.1, 2), operators.pixel_mask(shape))


def admm_tiled(random):
    operator = operators.downsample((2, 9, 3), 2)
    return admm(NetworkPrior.of(denoiser(2, (4, 4)), (2, 4, 4), len(operator)), operator)


def admm_stopping(random):
    """Faint frames settle on the first pass, middling ones later, and bright ones never."""
    operator = operators.hadamard((4, 4), 6)
    halve = NetworkPrior.of(Function(lambda x, y: 0.5 * x), (4, 4), len(operator))
    frames = [level * random.standard_normal(6) for level in (1e-3, 1e3, 0.3, 0, 3)]
    return admm(halve, operator, iterations=6, tolerance=0.02), frames


def npgd(name, random):
    operator = operator_zoo.example(name)[0]
    step, module = 0.5 / operator.scale, any_shape_denoiser(operator.shape[1])
    return build_npgd(module, operator, operator.image_shape, iterations=3, step=step)


def latent_descent(name, random):
    operator = operator_zoo.example(name)[0]
    generator = seeded(lambda: nn.Sequential(nn.Linear(4, operator.shape[1]), nn.Tanh()))
    descent = Descent(3, 0.02 / operator.scale, "sgd", 0)
    starts = random.standard_normal((1, 4))
    return build_latent_descent(generator, operator, operator.image_shape, starts, descent, {})


def raw_counts(detector, random):
    """Frames of counts, then two that saturate, one too large for float32, and a dark one."""
    plain = Decoder.from_program(npgd("hadamard", random), threads=1)
    images = random.random((8, *plain.shape))
    decoder = plain.with_detector(detector, images=images)
    counts = decoder.measure(images[:3])
    saturating = np.where(np.arange(decoder.readings) == 1, -50, counts[:2])
    flat = np.full((2, decoder.readings), [[2.0**30], [detector.dark]])
    return decoder.program, [counts[0], *saturating, *counts[1:], *flat]


def cases():
    """Rows of (name, build, large)."""
    typical = ("mask", "downsample-ragged", "hadamard", "blockwise-ragged")
    for name in operator_zoo.NAMES:
        yield f"admm-{name}", partial(admm_network, name), name not in ("dense", *typical)
    for name in typical:
        yield f"npgd-{name}", partial(npgd, name), True
        yield f"latent-{name}", partial(latent_descent, name), True
    yield "admm-wavelet", partial(admm_wavelet, (7, 6)), False
    yield "admm-wavelet-colour", partial(admm_wavelet, (16, 20, 3)), True
    yield "admm-tiled", admm_tiled, False
    yield "admm-stopping", admm_stopping, False
    for scheme, light in (("interleaved", "known"), ("shifted", "drifting")):
        detector = Detector(scheme, dark=-8, gain=3, saturation=(-50, 2**31), light=light)
        yield f"detector-{scheme}", partial(raw_counts, detector), False
