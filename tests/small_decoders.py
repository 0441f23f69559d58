"""Tiny decoders that several files of tests share, on the CPU and on GPUs."""

import functools

import numpy as np
import torch
from torch import nn

from pycsgan import Decoder, Detector, npgd
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.interpreter import interpret
from pycsgan.runtime.program import Op

READINGS, SHAPE = 6, (1, 4, 5)


@functools.cache
def program(seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        inverse = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(18, 7))
        generator = nn.Sequential(nn.Linear(7, 20), nn.Tanh(), nn.Unflatten(1, SHAPE))
    A = np.random.default_rng(seed).standard_normal((READINGS, 20)) / 5
    return npgd.compile(generator, inverse, A, SHAPE, iterations=2, threads=1).program


def small_decoder(device="cpu", seed=0, **options):
    return Decoder.from_program(program(seed), device=device, threads=1, **options)


@functools.cache
def running_sum():
    """Five pairs of counts to their differences, which a warm frame adds to the previous image."""
    builder = ProgramBuilder(np.eye(5), (5,))
    total = builder.recall(builder.write(Op.MAP, builder.buffer(5)))
    builder.write(Op.MAP, total, total, addend=builder.readings)
    plain = Decoder.from_program(builder.finish(total), threads=1)
    return plain.with_detector(Detector("interleaved"))


def randn(*shape, seed=0, **options):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return torch.tensor(values, **{"dtype": torch.float32, **options})


def assert_decodes(images, y, seed=0):
    """`images` are what the float64 reference makes of `y`, and lie on its device."""
    expected = interpret(program(seed), y.detach().cpu().reshape(-1, READINGS)).images
    expected = expected.reshape(*y.shape[:-1], *SHAPE).to(y.device, torch.float32)
    torch.testing.assert_close(images, expected, rtol=1e-4, atol=1e-5)
