"""The perturbations, the losses and the optimiser behind ``fit_projector``."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

import pycsgan
from pycsgan import admm, metrics, operators
from pycsgan.training.loop import Plan
from pycsgan.training.onenet import PRESETS, perturbation, train_network
from pycsgan.training.onenet import recipes as module
from pycsgan.training.onenet.muon import Muon, orthogonalise
from pycsgan.training.parallel import Team, _WholeBatchLayers
from pycsgan.training.recipe import Batch

CPU = torch.device("cpu")
QUIET = {"width": 4, "batch_size": 4, "device": "cpu", "threads": 1, "progress": False}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch_of(images):
    return Batch(images, 0, 0.0, Team(CPU))


def smooth(count, side=16):
    coarse = torch.rand(count, 1, 3, 3)
    return functional.interpolate(coarse, (side, side), mode="bilinear")[:, 0].numpy()


class Silent(Batch):
    def randn(self, *shape):
        return torch.zeros(len(self.images), *shape)


def test_the_published_scheme_coarsens_three_images_in_ten_by_nearest_neighbours():
    images = torch.rand(400, 1, 32, 32)
    spoiled = perturbation.published(Silent(images, 0, 0.0, Team(CPU)))
    changed = (spoiled != images).flatten(1).any(1)
    assert changed.float().mean() == pytest.approx(0.3, abs=0.06)
    for image, result in zip(images[changed], spoiled[changed], strict=True):
        small = len(result[0, 0].unique_consecutive())
        assert 6 <= small <= 30
        shrunk = functional.interpolate(image[None], (small, small))
        assert torch.equal(functional.interpolate(shrunk, (32, 32))[0], result)


def test_the_published_noise_has_the_stated_power_and_varies_by_place_and_channel():
    blank = batch_of(torch.zeros(300, 3, 64, 64))
    maps = perturbation.noise_map(blank)
    flat = maps.std((2, 3)) < 1e-6
    assert flat.float().mean() == pytest.approx((1.5 / (0.09 * 64)) ** 2, abs=0.03)
    assert maps[flat].square().mean() == pytest.approx(1, abs=0.3)
    assert torch.linalg.matrix_rank(maps[:20], rtol=1e-4).max() in (4, 5, 6)
    assert not torch.equal(maps[:, 0], maps[:, 1])
    power = (0.5**3 - 0.05**3) / (3 * 0.45) * maps.square().mean().item()
    assert perturbation.published(blank).square().mean() == pytest.approx(power, rel=0.15)


def test_the_broad_scheme_makes_holes_and_cells_and_leaves_no_pixel_free_of_noise():
    images = 2 + torch.rand(500, 1, 30, 30)
    torch.manual_seed(1)
    structure = perturbation.broad(Silent(images, 0, 0.0, Team(CPU)))
    holed = (structure <= 1).flatten(1).any(1)
    coarse = ~holed & (structure != images).flatten(1).any(1)
    assert holed.float().mean() == pytest.approx(0.2, abs=0.05)
    assert coarse.float().mean() == pytest.approx(0.2, abs=0.05)
    torch.testing.assert_close(structure[coarse].mean((2, 3)), images[coarse].mean((2, 3)))

    class Steady(Batch):
        def randn(self, *shape):
            return torch.ones(len(self.images), *shape)

    torch.manual_seed(1)
    levels = perturbation.broad(Steady(images, 0, 0.0, Team(CPU))) - structure
    assert levels.min() == pytest.approx(perturbation.NOISE_FLOOR, abs=1e-5)
    assert levels.max() > 0.45


@pytest.mark.parametrize("spoil", [perturbation.published, perturbation.broad])
def test_two_processes_perturb_as_one_would(spoil):
    images, results = torch.rand(8, 3, 12, 10), []
    for team in (Team(CPU), Team(CPU, 0, 2), Team(CPU, 1, 2)):
        torch.manual_seed(1)
        results.append(spoil(Batch(team.share(images), 0, 0.0, team)))
    torch.testing.assert_close(torch.cat(results[1:]), results[0])


def test_batch_norm_shared_between_processes_takes_the_classifiers_bfloat16():
    x, plain, shared = torch.randn(4, 3, 5, 5).bfloat16(), *(torch.nn.BatchNorm2d(3) for _ in "ab")
    with _WholeBatchLayers(Team(CPU)):
        result = shared(x)
    torch.testing.assert_close(result, plain(x))
    torch.testing.assert_close(shared.state_dict(), plain.state_dict())


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    core = left.T @ orthogonalise(left * torch.logspace(0, -1.5, 8) @ right) @ right.T
    assert core.diagonal().min() > 0.6
    assert core.diagonal().max() < 1.25
    assert (core - core.diagonal().diag()).abs().max() < 0.1


def test_weights_stay_bounded_under_a_gradient_that_never_ends():
    weights = [torch.zeros(4, 3, 2, 2), torch.zeros(5)]
    optimizer = Muon(weights, lr=0.05, decay=2.0)
    for weight in weights:
        weight.grad = 1e-6 * torch.randn_like(weight)
    for _ in range(100):
        optimizer.step()
    for weight in weights:
        assert weight.square().mean().sqrt() == pytest.approx(0.5, rel=0.01)
        assert (weight * weight.grad).sum() < 0


@pytest.mark.parametrize("special", [False, True])
def test_a_published_step_descends_on_the_authors_losses(special, monkeypatch):
    monkeypatch.setattr(
        module, "fast_products", lambda device: torch.autocast("cpu", enabled=False)
    )
    images = torch.rand(4, 1, 12, 12)
    lesson = module.Lesson(
        tile=(1, 12, 12),
        pixels=(0, 1),
        stored=(0, 1),
        held_out=torch.rand(5, 1, 12, 12),
        training_images=4,
        width=2,
        batch_size=4,
        spoil=lambda batch: batch.images.flip(3),
        weights=module.SPECIAL_WEIGHTS if special else module.LossWeights(),
        settings={},
    )
    recipe = PRESETS["paper"](lesson)
    for parameter in recipe.parameters():
        parameter.detach().normal_(0, 0.3)
    recipe.optimizers, twin, losses = recipe.make_optimizers(), copy.deepcopy(recipe), []
    monkeypatch.setattr(Batch, "descend", lambda _, each, loss: losses.append((each, loss)))
    recipe.step(batch_of(images))

    def project(v):
        return (each[:4] for each in twin.projector.network(torch.cat([v, twin.reference])))

    def ce(logit, target):
        return -(target * logit.sigmoid().log() + (1 - target) * (-logit).sigmoid().log()).mean()

    x, mse, D, Dl = (
        2 * images - 1,
        functional.mse_loss,
        twin.image_classifier,
        twin.latent_classifier,
    )
    v = x.flip(3)
    (Pv, Ev), (Px, Ex) = project(v), project(x)
    if special:
        projector = mse(Pv, x) + 1e-3 * ce(D(Pv), 1)
        classifiers = 1e-3 * 0.5 * (ce(D(x), 0.85) + ce(D(Pv), 0))
    else:
        projector = 5e-5 * mse(Px, x) + mse(Pv, x) + 0.00495 * mse(Pv, v)
        projector += 1e-4 * ce(Dl(Ev), 1) + 9.9e-4 * ce(D(Pv), 1) + 1e-5 * ce(D(Px), 1)
        classifiers = 1e-3 * 0.5 * (ce(D(x), 0.85) + 0.01 * ce(D(Px), 0) + 0.99 * ce(D(Pv), 0))
        classifiers += 1e-4 * (0.01 * ce(Dl(Ex), 0.85) + 0.99 * ce(Dl(Ev), 0))
    assert [each for each, _ in losses] == list(recipe.optimizers.values())
    assert losses[0][1].item() == pytest.approx(projector.item(), rel=1e-6)
    assert losses[1][1].item() == pytest.approx(classifiers.item(), rel=1e-5)


def test_one_projector_serves_unlike_operators_under_default_settings():
    """Another CPU's rounding trains another projector, so the bounds must hold for any seed."""
    truth = smooth(20)
    options = QUIET | {"width": 8, "batch_size": 16}
    projector = pycsgan.fit_projector(smooth(300), steps=300, **options)

    def start(A):
        return metrics.psnr(truth, A.least_squares(A.measure(truth)), peak=1).mean()

    def score(A, **settings):
        images = admm.compile(projector, A, threads=1, **settings).decode(A.measure(truth)).image
        return metrics.psnr(truth, images, peak=1).mean()

    for A in (operators.gaussian(64, (16, 16)), operators.pixel_mask((16, 16))):
        assert start(A) < 10
        assert score(A) > 25
    hole, shrink = operators.block_mask((16, 16), 4), operators.downsample((16, 16), 4)
    assert score(hole) > start(hole) + 10
    best = max(score(shrink, iterations=passes) for passes in range(1, 21))
    assert score(shrink) > max(start(shrink) + 5, best - 1.5)


@pytest.mark.parametrize("preset", list(PRESETS))
def test_an_interrupted_run_resumes_to_the_same_projector(preset, tmp_path, monkeypatch):
    images = smooth(12, 10)
    options = QUIET | {"preset": preset, "steps": 2, "width": 2}
    whole = pycsgan.fit_projector(images, **options).state_dict()
    step = PRESETS[preset].step

    def failing(recipe, batch):
        if batch.step == 1:
            raise KeyboardInterrupt
        return step(recipe, batch)

    with monkeypatch.context() as patch:
        patch.setattr("pycsgan.training.loop._SAVE_SECONDS", -1)
        patch.setattr(PRESETS[preset], "step", failing)
        with pytest.raises(KeyboardInterrupt):
            pycsgan.fit_projector(images, checkpoint=tmp_path / "c", **options)
    for _ in ("resumed", "already finished"):
        again = pycsgan.fit_projector(images, checkpoint=tmp_path / "c", **options).state_dict()
        torch.testing.assert_close(again, whole, rtol=0, atol=0)
    with pytest.raises(ValueError, match="width was 2 and is now 4"):
        pycsgan.fit_projector(images, checkpoint=tmp_path / "c", **options | {"width": 4})


def test_the_projector_works_in_the_users_units_and_layout():
    images = torch.rand(8, 3, 10, 12)
    images[0, 0, 0, :2] = torch.tensor([0.0, 1.0])
    first = pycsgan.fit_projector(images, steps=3, **QUIET)
    second = pycsgan.fit_projector(1024 * images.permute(0, 2, 3, 1).numpy(), steps=3, **QUIET)
    assert (first(images) - images).abs().max() > 1e-3
    result = second(1024 * images.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) / 1024
    torch.testing.assert_close(result, first(images))


def test_large_images_are_cut_to_whole_windows_at_random_places():
    rows, columns = torch.meshgrid(torch.arange(70), torch.arange(67), indexing="ij")
    images, seen = torch.stack([rows, columns]).expand(8, -1, -1, -1).to(torch.uint8), []

    def spoil(batch):
        seen.append((255 * batch.images).round())
        return batch.images

    plan = Plan(steps=3, device="cpu", threads=1, progress=False)
    specialty = pycsgan.training.onenet.Specialty(spoil)
    assert train_network(images, plan, "default", specialty, width=2)[0].shape == (2, 64, 64)
    windows = torch.cat(seen)
    assert (windows - windows[..., :1, :1] == images[0, :, :64, :64]).all()
    assert windows[:, 0, 0, 0].unique().tolist() == list(range(7))
    assert windows[:, 1, 0, 0].unique().tolist() == list(range(4))


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.eye(8), {"preset": "large"}, "default, paper"),
        (np.eye(8), {"width": 0}, "width must be"),
        (np.eye(8), {"batch_size": 1}, "batch_size must be"),
        (np.eye(8), {"minutes": 1}, "one of minutes and steps"),
        (np.eye(3), {}, "at least 4"),
        (np.ones((8, 4, 4)), {}, "nothing to learn"),
        (np.full((8, 4, 4), np.nan), {}, "finite"),
        (np.arange(4 * 70 * 36.0).reshape(4, 70, 6, 6), {}, "at most 64 channels"),
    ],
)
def test_bad_arguments_are_named(images, options, message):
    with pytest.raises(ValueError, match=message):
        pycsgan.fit_projector(images, steps=1, **QUIET | options)
