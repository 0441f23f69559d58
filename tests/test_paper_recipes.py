"""Each recipe's losses and gradients against the paper's formulas, written out in float64."""

import copy
from dataclasses import replace

import pytest
import torch

from pycsgan.training.loop import Plan
from pycsgan.training.paper import Inverse, Optimizer, Prior, Task, train_generator, train_inverse
from pycsgan.training.paper.recipes import BoundaryEquilibrium, Minimax, PseudoInverse
from pycsgan.training.paper.task import Sensor
from pycsgan.training.parallel import Team
from pycsgan.training.recipe import Batch

ADAM = Optimizer(lr=3e-3, beta1=0.5, batch_size=16, decay=True)
_RANDOM = torch.Generator().manual_seed(0)
# Flat 4x4 images, whose brightness the measurements reveal.
IMAGES = torch.rand(256, 1, 1, 1, generator=_RANDOM).expand(-1, 1, 4, 4) * 0.8 + 0.1
MATRIX = torch.randn(3, 16, generator=_RANDOM)
TASK = Task(IMAGES, (0.0, 1.0), MATRIX)
X = IMAGES[:6].double()
Y = X.flatten(1) @ MATRIX.double().T


def prior(method, **options):
    return Prior(**{"method": method, "latent": 2, "width": 8, "optimizer": ADAM, **options})


def plan(steps, **options):
    return Plan(steps=steps, progress=False, threads=1, device="cpu", **options)


def batch_of(images):
    return Batch(images, 0, 0.0, Team(torch.device("cpu")))


def step_without_moving(recipe):
    """Return a float64 twin and the losses; torch's next draws are those that the step made."""
    twin = copy.deepcopy(recipe).double()
    recipe.optimizers = recipe.make_optimizers()
    for optimizer in recipe.optimizers.values():
        optimizer.param_groups[0]["lr"] = 0.0
    torch.manual_seed(1)
    losses = recipe.train().step(batch_of(IMAGES[:6]))
    torch.manual_seed(1)
    return twin, {name: loss.item() for name, loss in losses.items()}


def assert_descends(network, twin, loss):
    expected = torch.autograd.grad(loss, list(twin.parameters()), retain_graph=True)
    for parameter, gradient in zip(network.parameters(), expected, strict=True):
        torch.testing.assert_close(parameter.grad.double(), gradient, rtol=1e-3, atol=1e-5)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("method", "mismatch"),
    [("mlpgan", False), ("dcgan", False), ("mcdcgan", False), ("mcdcgan", True)],
)
def test_minimax_is_algorithm_one(method, mismatch):
    recipe = Minimax(prior(method, mismatch=mismatch), TASK)
    twin, losses = step_without_moving(recipe)
    y = (Y,) if method == "mcdcgan" else ()
    belief = twin.discriminator(twin.generator(torch.randn(6, 2).double(), *y), *y).sigmoid()
    rejected = (1 - belief).log()
    if mismatch:
        wrong = twin.discriminator(X, Y[[1, 0, 3, 2, 5, 4]]).sigmoid()
        rejected = (rejected + (1 - wrong).log()) / 2
    loss_d = -(twin.discriminator(X, *y).sigmoid().log() + rejected).mean() / 2
    loss_g = -belief.log().mean()
    assert losses == pytest.approx({"D": loss_d.item(), "G": loss_g.item()}, rel=1e-5)
    assert_descends(recipe.discriminator, twin.discriminator, loss_d)
    assert_descends(recipe.generator, twin.generator, loss_g)


@pytest.mark.parametrize(("norm", "power"), [("l1", 1), ("l2", 2)])
def test_began_is_equation_eight(norm, power):
    recipe = BoundaryEquilibrium(prior("mcdcbegan", norm=norm, gamma=0.7, gain=0.1), TASK)
    recipe.beta.fill_(0.4)
    twin, losses = step_without_moving(recipe)

    def error(images):
        on_signed_scale = 2 * (images - twin.discriminator(images, Y))
        return (on_signed_scale.abs() ** power).mean((1, 2, 3)).pow(1 / power).mean()

    real, fake = error(X), error(twin.generator(torch.randn(6, 2).double(), Y))
    assert losses["beta"] == pytest.approx(0.4 + 0.1 * (0.7 * real - fake).item(), rel=1e-5)
    assert_descends(recipe.discriminator, twin.discriminator, real - 0.4 * fake)
    assert_descends(recipe.generator, twin.generator, fake)


def test_beta_stays_within_zero_and_one():
    recipe = BoundaryEquilibrium(prior("mcdcbegan", gamma=0.0, gain=100.0), TASK)
    assert step_without_moving(recipe)[1]["beta"] == 0
    recipe.beta.fill_(500.0)
    assert step_without_moving(recipe)[1]["beta"] == 1


@pytest.mark.parametrize("conditional", [False, True])
def test_pseudo_inverse_is_equation_thirteen(conditional):
    generator = Minimax(prior("mcdcgan"), TASK).generator.eval()
    options = Inverse(conditional=conditional, noise=0.6, latent_weight=0.3)
    recipe = PseudoInverse(prior("mcdcgan"), options, generator, TASK)
    twin, _ = step_without_moving(recipe)
    z = torch.randn(6, 2).double()
    clean = twin.generator(z, Y)
    noisy = clean + 0.6 / 2 * torch.randn(6, 1, 4, 4)
    found = twin.inverse(noisy, Y) if conditional else twin.inverse(noisy)
    image_error = (2 * (twin.generator(found, Y) - clean)).square().mean()
    assert_descends(recipe.inverse, twin.inverse, image_error + 0.3 * (found - z).square().mean())
    torch.testing.assert_close(generator.double().state_dict(), twin.generator.state_dict())


def test_noise_on_the_condition_has_the_stated_snr():
    images = IMAGES[:1].expand(4000, -1, -1, -1)
    sensor = Sensor(MATRIX, (10.0, 10.0))
    (clean,), (noisy,) = sensor(images), sensor(images, batch_of(images))
    snr = clean.square().sum() / (noisy - clean).square().sum()
    assert snr.item() == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("options", [{"method": "mcdcgan"}, {"method": "mcdcbegan", "code": 1}])
def test_conditional_generators_learn_to_follow_the_measurements(options):
    generator, _ = train_generator(prior(**options), TASK, plan(200))
    images = generator(torch.randn(256, 2), IMAGES.flatten(1) @ MATRIX.T)
    assert (images - IMAGES).square().mean() < IMAGES.var() / 3


def test_vae_and_its_inverse_learn_a_projection():
    images = (IMAGES > 0.5).float()
    task, vae = Task(images, (0.0, 1.0)), prior("vae", optimizer=replace(ADAM, lr=2e-2))
    generator, _ = train_generator(vae, task, plan(200))
    inverse, _ = train_inverse(vae, Inverse(optimizer=vae.optimizer), generator, task, plan(200))
    noisy = images + 0.3 * torch.randn_like(images)
    assert (generator(inverse(noisy)) - images).square().mean() < 0.3**2 / 3


def test_checkpoint_is_tied_to_its_matrix_and_generator(tmp_path):
    began, first = prior("mcdcbegan"), plan(2, checkpoint=tmp_path / "g")
    generator, _ = train_generator(began, TASK, first)
    restored, _ = train_generator(began, TASK, first)
    torch.testing.assert_close(restored.state_dict(), generator.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="A was"):
        train_generator(began, replace(TASK, matrix=2 * MATRIX), first)
    second = plan(2, checkpoint=tmp_path / "inverse")
    train_inverse(began, Inverse(), generator, TASK, second)
    with pytest.raises(ValueError, match="generator was"):
        train_inverse(began, Inverse(), train_generator(began, TASK, plan(1))[0], TASK, second)


def test_bytes_stand_for_the_ends_of_the_pixel_range():
    task = Task(torch.tensor([0, 51, 255], dtype=torch.uint8).view(3, 1, 1, 1), (-1.0, 1.0))
    assert task.examples(3).flatten().tolist() == pytest.approx([-1, -0.6, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "wgan"}, "one of mlpgan, dcgan"),
        ({"method": "dcgan", "condition_snr_db": (0, 10)}, "conditional"),
        ({"method": "mcdcgan", "condition_snr_db": (10, 0)}, "lowest, highest"),
        ({"method": "mcdcbegan", "mismatch": True}, "mcdcgan for mismatch"),
        ({"method": "mcdcbegan", "gamma": 2}, "gamma"),
        ({"method": "vae", "latent": -1}, "latent"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Prior(**options)
