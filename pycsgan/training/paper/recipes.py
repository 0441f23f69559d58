"""The paper's four objectives, with its misprints corrected, as recipes for the shared loop."""

from collections.abc import Mapping
from dataclasses import asdict

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, softplus

from pycsgan.models import VAE, ConditionalEncoder
from pycsgan.training.paper import networks
from pycsgan.training.paper.options import Inverse, Optimizer, Prior
from pycsgan.training.paper.task import Sensor, Task
from pycsgan.training.recipe import Batch, Recipe

_SHOWN = 8  # Images in a row of the sample grid.


class PaperRecipe(Recipe):
    """What the objectives share: the condition, Adam, and a grid of samples."""

    generator: nn.Module
    shown: Tensor

    def __init__(self, prior: Prior, task: Task, optimizer: Optimizer) -> None:
        super().__init__()
        self.prior, self.task, self.adam = prior, task, optimizer
        self.sensor = Sensor(task.matrix if prior.conditional else None, prior.condition_snr_db)
        self.register_buffer("shown", task.examples(_SHOWN), persistent=False)
        # The published loss weights are for pixels on [-1, 1].
        self.half_range = (task.pixels[1] - task.pixels[0]) / 2

    def settings(self) -> Mapping[str, object]:
        return {**asdict(self.prior), "pixels": self.task.pixels, "A": self.sensor.matrix}

    def learning_rate_factor(self, progress: float) -> float:
        return min(1.0, 2 * (1 - progress)) if self.adam.decay else 1.0

    def samples(self) -> Tensor:
        """A row of training images, then three rows of samples conditioned on them."""
        y = self.sensor(self.shown)
        return torch.cat([self.shown, *(self.generator(self._shown_z(), *y) for _ in range(3))])

    def _shown_z(self) -> Tensor:
        return torch.randn(len(self.shown), self.prior.latent, device=self.shown.device)

    def _prepared(self, network: nn.Module) -> nn.Module:
        self.task.calibrate(network)
        # Convolutions on the CPU train about a quarter faster with channels last.
        return network.to(memory_format=torch.channels_last)

    def _adam(self, network: nn.Module) -> torch.optim.Optimizer:
        betas = (self.adam.beta1, 0.999)
        return torch.optim.Adam(network.parameters(), self.adam.lr, betas, fused=True)


class _Adversarial(PaperRecipe):
    def __init__(self, prior: Prior, task: Task) -> None:
        super().__init__(prior, task, prior.optimizer)
        self.generator = self._prepared(networks.make_generator(prior, task))
        self.discriminator = self._prepared(networks.make_discriminator(prior, task))

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"G": self._adam(self.generator), "D": self._adam(self.discriminator)}

    def _draw(self, batch: Batch) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
        """Return real images, generated ones, and the condition that they share."""
        real = self.task.floats(batch.images)
        y = self.sensor(real, batch)
        return real, self.generator(batch.randn(self.prior.latent), *y), y


class Minimax(_Adversarial):
    """Algorithm 1: cross-entropy for D, then the non-saturating loss for G."""

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        real, fake, y = self._draw(batch)
        # softplus(-logit) is -log D, and softplus(logit) is -log(1 - D).
        rejection = softplus(self.discriminator(fake.detach(), *y)).mean()
        if self.prior.mismatch:
            matched, mismatched = self._real_logits(real, *y)
            rejection = (rejection + softplus(mismatched).mean()) / 2
        else:
            matched = self.discriminator(real, *y)
        loss_d = (softplus(-matched).mean() + rejection) / 2
        batch.descend(self.optimizers["D"], loss_d)
        loss_g = softplus(-self.discriminator(fake, *y)).mean()
        batch.descend(self.optimizers["G"], loss_g)
        return {"D": loss_d, "G": loss_g}

    def _real_logits(self, real: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Judge each image with its own measurements, and with its neighbour's."""
        assert isinstance(self.discriminator, ConditionalEncoder)
        # Swapping within pairs gives the same result however processes share the batch.
        if len(y) % 2:
            raise ValueError(f"mismatch needs an even batch in each process, not {len(y)} images")
        swapped = y.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
        features = self.discriminator.features(real)
        return self.discriminator.join(features, y), self.discriminator.join(features, swapped)


class BoundaryEquilibrium(_Adversarial):
    """Eq. 8, with beta steered towards L(generated) = gamma L(real) and kept in [0, 1]."""

    beta: Tensor

    def __init__(self, prior: Prior, task: Task) -> None:
        super().__init__(prior, task)
        self.register_buffer("beta", torch.zeros(()))

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        real, fake, y = self._draw(batch)
        loss_real = self._error(real, *y)
        batch.descend(self.optimizers["D"], loss_real - self.beta * self._error(fake.detach(), *y))
        loss_fake = self._error(fake, *y)
        batch.descend(self.optimizers["G"], loss_fake)
        balance = batch.mean(self.prior.gamma * loss_real - loss_fake)
        self.beta.add_(self.prior.gain * balance).clamp_(0, 1)
        return {
            "real": loss_real,
            "generated": loss_fake,
            "beta": self.beta,
            "convergence": loss_real + balance.abs(),
        }

    def _error(self, images: Tensor, y: Tensor) -> Tensor:
        difference = (images - self.discriminator(images, y)).flatten(1) / self.half_range
        if self.prior.norm == "l1":
            return difference.abs().mean()
        norms: Tensor = torch.linalg.vector_norm(difference, dim=1)
        return norms.mean() / difference.shape[1] ** 0.5


class Variational(PaperRecipe):
    """Maximises the evidence lower bound."""

    def __init__(self, prior: Prior, task: Task) -> None:
        super().__init__(prior, task, prior.optimizer)
        self.vae = VAE(task.shape, prior.latent, prior.width, task.pixels)

    @property
    def generator(self) -> nn.Module:  # type: ignore[override]
        return self.vae.generator

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"VAE": self._adam(self.vae)}

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        terms = self.vae(self.task.floats(batch.images), batch.randn(self.prior.latent))
        cross_entropy, divergence = (term.mean() for term in terms)
        batch.descend(self.optimizers["VAE"], cross_entropy + divergence)
        return {"cross-entropy": cross_entropy, "KL": divergence}


class PseudoInverse(PaperRecipe):
    """Eq. 13: G(G+(v)) must undo the noise in v = G(z) + noise, and G+(v) must find z.

    Training images serve only to draw the condition. `generator` is frozen in place.
    """

    def __init__(self, prior: Prior, inverse: Inverse, generator: nn.Module, task: Task) -> None:
        super().__init__(prior, task, inverse.optimizer)
        self.options = inverse
        self.generator = generator.requires_grad_(False)
        self.inverse = self._prepared(networks.make_inverse(prior, inverse, task))

    def settings(self) -> Mapping[str, object]:
        weights = torch.cat([weight.flatten() for weight in self.generator.parameters()])
        return {**super().settings(), "inverse": asdict(self.options), "generator": weights}

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"G+": self._adam(self.inverse)}

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        self.generator.eval()  # The loop has just set training mode, which would move batch norm.
        y = self.sensor(self.task.floats(batch.images), batch)
        z = batch.randn(self.prior.latent)
        clean = self.generator(z, *y)
        found = self._invert(self._perturb(clean, batch.randn(*self.task.shape)), y)
        image_error = mse_loss(self.generator(found, *y), clean) / self.half_range**2
        latent_error = mse_loss(found, z)
        loss = image_error + self.options.latent_weight * latent_error
        batch.descend(self.optimizers["G+"], loss)
        return {"image": image_error, "latent": latent_error}

    def samples(self) -> Tensor:
        """Rows of generated images, their perturbed forms, and the projections of those."""
        y = self.sensor(self.shown)
        clean = self.generator(self._shown_z(), *y)
        noisy = self._perturb(clean, torch.randn_like(clean))
        projected = self.generator(self._invert(noisy, y), *y)
        return torch.cat([clean, noisy.clamp(*self.task.pixels), projected])

    def _perturb(self, images: Tensor, noise: Tensor) -> Tensor:
        return images + self.options.noise * self.half_range * noise

    def _invert(self, images: Tensor, y: tuple[Tensor, ...]) -> Tensor:
        z: Tensor = self.inverse(images, *y) if self.options.conditional else self.inverse(images)
        return z
