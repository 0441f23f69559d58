"""Each solver against its algorithm written out in torch, with autograd and torch's optimisers."""

import copy
import itertools

import numpy as np
import pytest
import torch
from conformance_networks import LATENT, SMOOTH_ACTIVATIONS, random_pair, sensor
from layer_zoo import READINGS, Function, seeded
from torch import nn

from pycsgan import models, npgd, pgd
from pycsgan.lowering.interpreter import unroll
from pycsgan.runtime.program import Op


class Problem:
    """Random networks, a matrix and readings, with the pieces of the algorithms in float64."""

    def __init__(self, seed, **architecture):
        random = np.random.default_rng(seed)
        self.generator, self.inverse, self.shape = random_pair(random, **architecture)
        self.A = sensor(random, self.shape)
        self.y = torch.from_numpy(random.standard_normal((3, READINGS)))
        self.modules = copy.deepcopy(nn.ModuleList([self.generator, self.inverse])).double().eval()
        self.modules.requires_grad_(False)

    def generate(self, z):
        condition = [self.y] if isinstance(self.generator, Function) else []
        return self.modules[0](z, *condition).flatten(1)

    def invert(self, w):
        return self.modules[1](w.view(-1, *self.shape))

    def measure(self, x):
        return x @ torch.from_numpy(self.A.T)

    def step(self, x, size):
        return x + size * (self.y - self.measure(x)) @ torch.from_numpy(self.A)

    def start(self, kind):
        return self.y @ torch.from_numpy(self.A) * (kind == "adjoint")

    def descend(self, z, loss, steps, optimizer="adam", lr=0.01, penalty=0.0):
        z = torch.as_tensor(z).expand(len(self.y), -1).clone().requires_grad_()
        update = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer]([z], lr)
        for _ in range(steps):
            update.zero_grad()
            (loss(self.generate(z)).square().sum() + penalty * z.square().sum()).backward()
            update.step()
        return z.detach()

    def search(self, z, iterates, count, size, *descent):
        """Appends `count` iterations of PGD. `z` is a latent, or a function of w that gives one."""
        for _ in range(count):
            w = self.step(iterates[-1], size)
            z = self.descend(z(w) if callable(z) else z, w.sub, *descent)
            iterates.append(self.generate(z))
        return iterates

    def project(self, iterates, steps):
        """Appends an iteration of NPGD for each of `steps`."""
        for size in steps:
            iterates.append(self.generate(self.invert(self.step(iterates[-1], size))))
        return iterates

    def check(self, decoder, iterates):
        result = decoder.decode(self.y, history=True)
        expected = torch.stack(iterates, 1).float().unflatten(2, self.shape)
        torch.testing.assert_close(result.history, expected, rtol=1e-4, atol=1e-4)
        assert torch.equal(result.image, result.history[:, -1])
        residual = (self.y - self.measure(iterates[-1])).norm(dim=1).float()
        torch.testing.assert_close(result.residual, residual, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_npgd_follows_the_algorithm(seed):
    p, iterations, start = Problem(seed), 1 + seed // 2, ("zero", "adjoint")[seed % 2]
    options = {"iterations": iterations, "step": 0.3, "start": start, "threads": 1}
    decoder = npgd.compile(p.generator, p.inverse, p.A, shape=p.shape, **options)
    p.check(decoder, p.project([p.start(start)], [0.3] * iterations))


@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_an_opening_dense_layer_takes_over_the_data_step(iterations):
    p = Problem(0)
    pixels = p.A.shape[1]
    inverse = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(pixels, 9), nn.ELU()))
    inverse.append(seeded(lambda: nn.Linear(9, LATENT)))
    p.modules[1] = copy.deepcopy(inverse).double().requires_grad_(False)
    decoder = npgd.compile(p.generator, inverse, p.A, p.shape, iterations=iterations, step=0.3)
    p.check(decoder, p.project([p.start("zero")], [0.3] * iterations))
    program = decoder.program
    passes = sum(step.weight == program.matrix for step in unroll(program.instructions, 9))
    assert passes == min(iterations, 2)  # For the last two residuals.


@pytest.mark.parametrize(
    ("optimizer", "start", "penalty"),
    list(itertools.product(("adam", "sgd"), ("zero", "adjoint"), (0, 0.5))),
)
def test_pgd_follows_the_algorithm(optimizer, start, penalty):
    p = Problem(len(optimizer + start), activations=SMOOTH_ACTIVATIONS)
    options = {"optimizer": optimizer, "start": start, "penalty": penalty, "lr": 0.003, "seed": 7}
    decoder = pgd.compile(
        p.generator, p.A, p.shape, latent=LATENT, iterations=4, inner=5, step=0.6, **options
    )
    z0 = np.random.default_rng(7).standard_normal(LATENT)
    p.check(decoder, p.search(z0, [p.start(start)], 4, 0.6, 5, optimizer, 0.003, penalty))


@pytest.mark.parametrize("seed", range(3))
def test_long_pgd_reaches_the_loss_of_autograd_with_adam(seed):
    p, z0 = Problem(seed), np.ones(LATENT)
    p.y = p.measure(p.generate(1 + p.y[:, :LATENT]))
    decoder = pgd.compile(p.generator, p.A, p.shape, latent=LATENT, iterations=5, inner=40, z0=z0)
    iterates = p.search(z0, [p.start("zero")], 5, 0.5, 40)
    first, last = ((p.y - p.measure(iterates[index])).square().sum(1) for index in (1, -1))
    assert last.sum() < first.sum()
    np.testing.assert_allclose(decoder.decode(p.y).residual ** 2, last, rtol=0.01)


@pytest.mark.parametrize("penalty", [0, 0.3])
def test_latent_descent_keeps_the_best_restart(penalty):
    p = Problem(2, activations=SMOOTH_ACTIVATIONS)
    options = {"iterations": 6, "lr": 0.05, "restarts": 4, "penalty": penalty, "seed": 4}
    decoder = pgd.compile_latent(p.generator, p.A, p.shape, latent=LATENT, **options)
    iterates, losses = [], []
    for z0 in np.random.default_rng(4).standard_normal((4, LATENT)):
        for steps in range(7):
            z = p.descend(z0, lambda x: p.y - p.measure(x), steps, "adam", 0.05, penalty)
            iterates.append(p.generate(z))
        losses.append((p.y - p.measure(iterates[-1])).square().sum(1) + penalty * z.square().sum(1))
    best = torch.stack(losses).argmin(0)
    assert best.any()
    p.check(decoder, [*iterates, torch.stack(iterates[6::7])[best, range(len(best))]])


@pytest.mark.parametrize("refinements", [1, 4])
def test_the_hybrid_goes_on_from_the_inverses_latent(refinements):
    p = Problem(5, activations=SMOOTH_ACTIVATIONS)
    options = {"iterations": 2, "refinements": refinements, "inner": 4}
    decoder = pgd.compile_hybrid(p.generator, p.inverse, p.A, p.shape, **options)
    iterates = p.project([p.start("zero")], [0.5] * 2)
    p.check(decoder, p.search(p.invert, iterates, refinements, 0.5, 4))


def test_npgd_passes_on_a_latent_of_several_tensors():
    inverse = Function(lambda w, y: (w.relu(), [y]))
    generator = Function(lambda latent, y: latent[0] + latent[1][0] + y)
    decoder = npgd.compile(generator, inverse, np.eye(2), (2,), iterations=1, step=1)
    assert decoder.decode([1, -1]).image.tolist() == [3, -2]


def test_a_latent_may_have_a_shape():
    generator = seeded(lambda: nn.ConvTranspose2d(3, 1, 2))
    z = torch.tensor([[0.5, -1, 2]]).view(1, 3, 1, 1)
    options = {"latent": (3, 1, 1), "iterations": 600, "lr": 0.05}
    image = generator(z).detach()
    decoder = pgd.compile_latent(generator, np.eye(4), (2, 2), **options)
    torch.testing.assert_close(decoder(image.flatten()), image[0, 0], rtol=0, atol=1e-2)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_letter_comes_back_the_right_way_round(order):
    letter = np.zeros((7, 5), np.float32)
    letter[:, 0] = letter[-1] = 1
    A = np.linalg.qr(np.random.default_rng(0).standard_normal((35, 35)))[0]
    decoder = npgd.compile(nn.ReLU(), nn.Identity(), A, (7, 5), step=1, order=order)
    np.testing.assert_allclose(decoder(A @ letter.ravel(order)), letter, atol=1e-5)


def test_npgd_does_no_work_twice():
    shape, A = (1, 16, 16), np.random.default_rng(0).standard_normal((READINGS, 256))
    generator = seeded(lambda: models.ConditionalGenerator(shape, READINGS, 8, 4))
    inverse = seeded(lambda: models.ConditionalEncoder(shape, READINGS, 8, 4))
    short, long = (
        npgd.compile(generator, inverse, A, shape, iterations=count, step=1e-3).program
        for count in (5, 6)
    )
    assert len(long.constants) == len(short.constants)
    counts = [sum(i.op != Op.SNAPSHOT for i in unroll(p.instructions, 9)) for p in (short, long)]
    # Four layers of G+, three of G, and the data step.
    assert counts[1] - counts[0] == 8
    assert sum(i.op == Op.DATA_STEP for i in unroll(short.instructions, 9)) == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"iterations": 0}, ValueError, "iterations must be from 1"),
        ({"iterations": 2.5}, TypeError, "iterations must be an integer"),
        ({"inner": True}, TypeError, "inner must be an integer"),
        ({"step": float("nan")}, ValueError, "step must be finite"),
        ({"step": "0.5"}, TypeError, "step must be a number"),
        ({"lr": 0}, ValueError, "lr must be finite and > 0"),
        ({"penalty": -1}, ValueError, "penalty must be finite and >= 0"),
        ({"optimizer": "Adam"}, ValueError, "'adam' or 'sgd'; got 'Adam'"),
        ({"start": None}, ValueError, "'zero' or 'adjoint'"),
        ({"z0": np.zeros(3)}, ValueError, r"z0 must have shape \(2,\); got \(3,\)"),
        ({"z0": [np.inf, 0]}, ValueError, "z0 must be finite"),
        ({"latent": 3}, ValueError, r"generator \(Linear\) failed .* \(2, 3\)"),
        ({"shape": (-1, 2)}, ValueError, "each axis of shape"),
        ({"A": np.ones((6, 4))}, ValueError, "transposed"),
        ({"shape": 5, "A": np.eye(5)}, ValueError, r"must have shape \(B, \*\(5,\)\)"),
        ({"generator": torch.tanh}, TypeError, "generator must be a torch.nn.Module"),
        ({"inner_steps": 3}, TypeError, "inner_steps"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    arguments = {"generator": nn.Linear(2, 6), "A": np.ones((4, 6)), "shape": (3, 2), "latent": 2}
    with pytest.raises(error, match=message):
        pgd.compile(**arguments | options)


def test_channels_in_the_wrong_place_are_refused():
    with pytest.raises(ValueError, match=r"\(B, \*\(4, 5, 3\)\); got \(B, \*\(3, 4, 5\)\)"):
        npgd.compile(nn.Unflatten(1, (3, 4, 5)), nn.Flatten(), np.eye(60), (4, 5, 3))
