"""Runs that diverge are flagged or refused, healthy ones are not, and their files replay."""

import numpy as np
import pytest
import torch
from conformance_networks import LATENT, random_pair, sensor
from layer_zoo import seeded
from torch import nn

from pycsgan import Decoder, Status, models, npgd, pgd
from pycsgan.runtime.engine import instruction_sets

RANDOM = np.random.default_rng(0)
A = RANDOM.standard_normal((24, 144)) / 24**0.5
BASIS = np.linalg.qr(RANDOM.standard_normal((144, 4)))[0]
CODES = RANDOM.standard_normal((20, 4))


def subspace(offset, bounded):
    """G and G+ for a plane of images round `offset`, and readings of images on it."""
    generator, inverse = nn.Linear(4, 144), nn.Linear(144, 4)
    generator.load_state_dict({"weight": torch.tensor(BASIS), "bias": torch.full([144], offset)})
    inverse.load_state_dict(
        {"weight": torch.tensor(BASIS.T), "bias": torch.tensor(-offset * BASIS.sum(0))}
    )
    bound = nn.Hardtanh(offset - 0.6, offset + 0.6) if bounded else nn.Identity()
    return nn.Sequential(generator, bound), inverse, (CODES @ BASIS.T + offset) @ A.T


@pytest.mark.parametrize("offset", [0.0, 3.0])
@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("iterations", [4, 25])
def test_only_the_step_that_diverges_is_flagged(offset, bounded, iterations):
    generator, inverse, y = subspace(offset, bounded)
    stable = 2 / np.linalg.norm(A @ BASIS, 2) ** 2
    frames = np.vstack([y, np.zeros(24), 1e-3 * y[:1], y + 3 * np.sin(np.arange(24))])
    for share in (0.05, 0.5, 0.75):
        options = {"iterations": iterations, "step": share * stable}
        assert npgd.compile(generator, inverse, A, (144,), **options).decode(frames).ok.all()
    for share in (2, 50):
        options = {"iterations": iterations, "step": share * stable}
        statuses = npgd.compile(generator, inverse, A, (144,), **options).decode(y).status
        assert (statuses == Status.DIVERGED).all()


@pytest.mark.parametrize("iterations", [1, 2, 9])
@pytest.mark.parametrize("bound", [nn.Tanh(), nn.Hardtanh(0, 1)])
def test_a_bounded_output_does_not_hide_divergence(bound, iterations):
    y = np.random.default_rng(1).random((9, 144)) ** 4 @ A.T
    for step, status in ((0.05, Status.OK), (20, Status.DIVERGED)):
        decoder = npgd.compile(bound, nn.Identity(), A, (144,), iterations=iterations, step=step)
        assert (decoder.decode(y).status == status).all()


@pytest.mark.parametrize(("gain", "status"), [(1, Status.OK), (24**0.5, Status.DIVERGED)])
def test_a_matrix_that_lacks_its_scale_is_flagged_without_any_swing(gain, status):
    """One iteration shows no swing, and saturation keeps its residual near the readings' size."""
    generator, inverse, _ = subspace(0.0, bounded=False)
    generator = nn.Sequential(generator, nn.Hardtanh(-0.15, 0.15))
    images = 0.7 * CODES / np.linalg.norm(CODES, axis=1, keepdims=True) @ BASIS.T
    problem, search = (gain * A, (144,)), {"latent": 4, "inner": 40, "lr": 0.1}
    for decoder in (
        npgd.compile(generator, inverse, *problem, iterations=1),
        pgd.compile(generator, *problem, iterations=1, **search),
    ):
        assert (decoder.decode(decoder.measure(images)).status == status).all()


def test_the_latent_solvers_flag_divergence():
    generator, _, y = subspace(0.0, bounded=False)
    options = {"latent": 4, "optimizer": "sgd", "iterations": 40}
    for step, ok in ((0.5, True), (3, False)):
        decoder = pgd.compile(generator, A, (144,), inner=3, lr=0.4, step=step, **options)
        assert (decoder.decode(y).ok == ok).all()
    for lr, ok in ((0.2, True), (1.5, False), (100, False)):
        decoder = pgd.compile_latent(generator, A, (144,), lr=lr, restarts=2, **options)
        assert (decoder.decode(y).ok == ok).all()


@pytest.mark.parametrize("iterations", [1, 2, 5])
def test_untrained_networks_are_not_flagged(iterations):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(iterations)
        generator = models.ConditionalGenerator((1, 12, 12), 24, 8, 4)
        inverse = models.Encoder((1, 12, 12), 8, 4)
    y = np.random.default_rng(2).random((9, 144)) @ A.T * np.linspace(0, 1, 9)[:, None]
    assert (
        npgd.compile(generator, inverse, A, (1, 12, 12), iterations=iterations).decode(y).ok.all()
    )
    decoder = pgd.compile(generator, A, (1, 12, 12), latent=8, iterations=iterations, inner=5)
    assert decoder.decode(y).ok.all()


@pytest.mark.parametrize("solver", ["npgd", "pgd", "latent", "hybrid"])
def test_readings_far_beyond_a_bounded_generator_are_unusual(solver):
    generator, inverse, y = subspace(0.0, bounded=True)
    problem, search = (A, (144,)), {"iterations": 2, "lr": 0.1}
    decoder = {
        "npgd": lambda: npgd.compile(generator, inverse, *problem),
        "pgd": lambda: pgd.compile(generator, *problem, latent=4, inner=5, **search),
        "latent": lambda: pgd.compile_latent(generator, *problem, latent=4, **search),
        "hybrid": lambda: pgd.compile_hybrid(generator, inverse, *problem, inner=5, **search),
    }[solver]()
    brightest = 0.6 * A @ np.sign(np.linalg.svd(A)[2][0])
    assert Status.UNUSUAL not in decoder.decode(np.vstack([y, brightest, 0 * y])).status
    assert (decoder.decode(np.vstack([1000 * y, 3 * y + 100])).status == Status.UNUSUAL).all()


def test_a_step_too_short_for_the_matrix_names_a_better_one():
    with pytest.warns(UserWarning, match=r"hardly move .* at least 1e\+06") as caught:
        npgd.compile(nn.Tanh(), nn.Identity(), 1e-3 * BASIS.T, (144,))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_step_that_overflows_at_once_is_refused():
    with pytest.raises(ValueError, match="smaller step"):
        npgd.compile(nn.Identity(), nn.Identity(), A, (144,), step=1e20)


def replays_everywhere(program):
    for kernels in instruction_sets():
        decoder = Decoder.from_program(program, kernels=kernels, threads=1)
        assert np.isfinite(decoder.decode(np.zeros(decoder.readings)).image).all()


@pytest.mark.filterwarnings("ignore:.*hardly move")
@pytest.mark.parametrize("seed", range(6))
def test_adam_through_relu_gates_replays_on_every_instruction_set(seed):
    random = np.random.default_rng(seed)
    generator, _, shape = random_pair(random, activations=[nn.ReLU], widths=[32])
    matrix = sensor(random, shape) * 10.0 ** (seed - 3)
    replays_everywhere(
        pgd.compile(generator, matrix, shape, latent=LATENT, inner=3, lr=0.1).program
    )


def test_a_chaotic_network_gets_the_tolerance_that_it_needs():
    def compiled(gain):
        layers = seeded(lambda: nn.Sequential(*(nn.Linear(144, 144) for _ in range(6))))
        for layer in layers:
            layer.weight.data *= gain
        stages = nn.Sequential(*(nn.Sequential(layer, nn.Tanh()) for layer in layers))
        return npgd.compile(stages[3:], stages[:3], A, (144,), step=0.05).program

    calm, chaotic = compiled(1), compiled(6)
    assert calm.test_tolerance == pytest.approx(1e-3)
    assert chaotic.test_tolerance > 5e-3
    replays_everywhere(chaotic)
