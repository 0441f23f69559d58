"""Adversarial training of an encoder-decoder against an image and a latent classifier."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from pycsgan.models.classifiers import image_classifier, latent_classifier
from pycsgan.models.layers import PixelRange
from pycsgan.models.projector import Projector
from pycsgan.training.onenet import perturbation
from pycsgan.training.onenet.muon import Muon
from pycsgan.training.parallel import Team
from pycsgan.training.precision import fast_products
from pycsgan.training.recipe import Batch, Recipe

Spoiler = Callable[[Batch], Tensor]
"""Turns a batch of (B, C, H, W) images on [0, 1] into a network's input."""
_Outputs = tuple[Tensor, Tensor]  # An image and its latent.

_REAL = 0.85  # The classifiers' target for clean images.
_CLEAN_SHARE = 0.01  # The weight of clean inputs among the classifiers' examples.
_IMAGE_CLASSIFIER_WEIGHT, _LATENT_CLASSIFIER_WEIGHT = 1e-3, 1e-4
_SAMPLES = 8


@dataclass(frozen=True)
class LossWeights:
    """What multiplies each term beside MSE(P(v), x), for clean x and spoiled v.

    The defaults are those of the authors' code, which differ a little from their paper's.
    """

    keep_clean: float = 5e-5
    """MSE(P(x), x)."""
    stay_near: float = 0.00495
    """MSE(P(v), v)."""
    latent: float = 1e-4
    """Passing E(v) off as the latent of a clean image."""
    image: float = 9.9e-4
    """Passing P(v) off as a clean image."""
    clean_image: float = 1e-5
    """Passing P(x) off as a clean image."""

    @property
    def need_clean_pass(self) -> bool:
        return bool(self.keep_clean or self.clean_image or self.latent)


SPECIAL_WEIGHTS = LossWeights(keep_clean=0, stay_near=0, latent=0, image=1e-3, clean_image=0)
"""A context encoder has only the reconstruction error and the image classifier."""


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """What one network is to learn."""

    tile: tuple[int, ...]
    pixels: PixelRange
    """The range of the projector's images."""
    stored: PixelRange
    """The same range in the units of the training tensor, such as 0 to 255."""
    held_out: Tensor
    training_images: int
    width: int
    batch_size: int
    spoil: Spoiler
    weights: LossWeights
    settings: Mapping[str, object]
    """What identifies `spoil` when a run is resumed."""


class ProjectorRecipe(Recipe):
    """The losses and the order of updates that both presets share."""

    network: ClassVar[str]
    width: ClassVar[int]
    batch_size: ClassVar[int]
    perturb: ClassVar["staticmethod[[Batch], Tensor]"]
    period: ClassVar[int]
    """The classifiers, and the terms on clean images, take part once in this many steps."""
    adversarial: ClassVar[float]
    """What further multiplies the projector's three terms from the classifiers."""

    held_out: Tensor
    reference: Tensor
    classifier_loss: Tensor

    def __init__(self, lesson: Lesson) -> None:
        super().__init__()
        self.lesson = lesson
        self.projector = Projector(lesson.tile, self.network, lesson.width, lesson.pixels)
        self.image_classifier, self.latent_classifier = self.make_classifiers()
        self.to(memory_format=torch.channels_last)
        self.register_buffer("held_out", lesson.held_out, persistent=False)
        self.register_buffer("classifier_loss", torch.zeros(()))
        count = self.projector.network.reference_images
        chosen = lesson.held_out[torch.arange(max(count, 1)) % len(lesson.held_out)]
        self.register_buffer("reference", self._pairs(_alone(chosen))[1][:count])

    @abstractmethod
    def make_classifiers(self) -> tuple[nn.Module, nn.Module]:
        """Create the image classifier and the latent classifier."""

    def emphasis(self, errors: Tensor) -> Tensor | float:
        """What multiplies each image's MSE(P(v), x)."""
        return 1.0

    def settings(self) -> Mapping[str, object]:
        lesson = self.lesson
        design = {**self.projector.design, "loss weights": asdict(lesson.weights)}
        return {**lesson.settings, **design, "held-out": lesson.held_out}

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        weights, judged = self.lesson.weights, batch.step % self.period == 0
        x, v = self._pairs(batch)
        with fast_products(x.device):
            restored, latent = self._project(v)
            errors = (restored - x).square().mean((1, 2, 3))
            loss = (self.emphasis(errors.detach()) * errors).mean()
            loss = loss + weights.stay_near * functional.mse_loss(restored, v)
            if judged:
                clean = self._project(x) if weights.need_clean_pass else None
                loss = loss + self._judged_terms(x, (restored, latent), clean)
        batch.descend(self.optimizers["projector"], loss)
        if judged:
            with fast_products(x.device):
                judgement = self._classifier_loss(x, (restored, latent), clean)
            batch.descend(self.optimizers["classifiers"], judgement)
            self.classifier_loss.copy_(batch.mean(judgement))
        return {"error": errors.mean() / 4, "classifiers": self.classifier_loss}

    def validate(self) -> float:
        """The mean squared error of restored held-out images, on [0, 1]."""
        x, _, restored = self._review()
        return functional.mse_loss(restored, x).item() / 4

    def samples(self) -> Tensor:
        return torch.cat([images[:_SAMPLES] for images in self._review()]).clamp(-1, 1)

    @torch.no_grad()
    def finished(self) -> Projector:
        """The projector in eval mode, with statistics that belong to its present weights."""
        if len(self.reference):
            self.projector.network.train()(self.reference)
        return self.projector.eval()

    def _judged_terms(self, x: Tensor, spoiled: _Outputs, clean: _Outputs | None) -> Tensor:
        """The projector's terms that need a classifier or P(x)."""
        weights, looks, codes = self.lesson.weights, self.image_classifier, self.latent_classifier
        terms = self.adversarial * weights.image * _surprise(looks, spoiled[0], 1)
        if clean is None:
            return terms
        terms = terms + weights.keep_clean * functional.mse_loss(clean[0], x)
        terms = terms + self.adversarial * weights.clean_image * _surprise(looks, clean[0], 1)
        return terms + self.adversarial * weights.latent * _surprise(codes, spoiled[1], 1)

    def _classifier_loss(self, x: Tensor, spoiled: _Outputs, clean: _Outputs | None) -> Tensor:
        looks, codes = self.image_classifier, self.latent_classifier
        fakes = _surprise(looks, spoiled[0].detach(), 0)
        if clean is not None:
            fakes = fakes.lerp(_surprise(looks, clean[0].detach(), 0), _CLEAN_SHARE)
        loss = _IMAGE_CLASSIFIER_WEIGHT * ((_surprise(looks, x, _REAL) + fakes) / 2)
        if clean is None:
            return loss
        real = _surprise(codes, clean[1].detach(), _REAL)
        latents = _surprise(codes, spoiled[1].detach(), 0).lerp(real, _CLEAN_SHARE)
        return loss + _LATENT_CLASSIFIER_WEIGHT * latents

    def _project(self, v: Tensor) -> _Outputs:
        if not len(self.reference):
            return self.projector.network(v)
        image, latent = self.projector.network(torch.cat([v, self.reference]))
        return image[: len(v)].to(v.dtype), latent[: len(v)]

    def _review(self) -> tuple[Tensor, Tensor, Tensor]:
        x, v = self._pairs(_alone(self.held_out))
        return x, v, self.finished().network(v)[0]

    def _pairs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Clean and spoiled tiles on [-1, 1]."""
        low, high = self.lesson.stored
        clean = (_crop(batch, self.projector.layout.planes[1:]) - low) / (high - low)
        spoiled = self.lesson.spoil(replace(batch, images=clean))
        x, v = ((2 * each - 1).to(memory_format=torch.channels_last) for each in (clean, spoiled))
        return x, v

    def _classifier_optimizer(self) -> torch.optim.Optimizer:
        parameters = [*self.image_classifier.parameters(), *self.latent_classifier.parameters()]
        return torch.optim.Adam(parameters, 2e-4, betas=(0.5, 0.999), fused=True)


class PublishedRecipe(ProjectorRecipe):
    """The settings of the authors' launch script."""

    network, width, batch_size, period, adversarial = "published", 64, 25, 1, 1.0
    perturb = staticmethod(perturbation.published)
    steps: Tensor

    _LIMIT = 10.0

    def __init__(self, lesson: Lesson) -> None:
        super().__init__(lesson)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def make_classifiers(self) -> tuple[nn.Module, nn.Module]:
        return (
            image_classifier(self.projector.layout.planes, self.lesson.width),
            latent_classifier(self.projector.network.latent_shape),
        )

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        projector = torch.optim.Adam(self.projector.parameters(), 2e-4, eps=1e-6, fused=True)
        optimizers = {"projector": projector, "classifiers": self._classifier_optimizer()}
        for optimizer in optimizers.values():
            optimizer.register_step_pre_hook(self._clip_gradients)
        return optimizers

    def learning_rate_factor(self, progress: float) -> float:
        return 0.95 ** (int(self.steps) * self.lesson.batch_size // self.lesson.training_images)

    def step(self, batch: Batch) -> Mapping[str, Tensor]:
        losses = super().step(batch)
        self.steps += 1
        encoder = self.projector.get_submodule("network.encoder")
        for part in (encoder, self.image_classifier, self.latent_classifier):
            for parameter in part.parameters():
                parameter.detach().clamp_(-self._LIMIT, self._LIMIT)
        return losses

    def _clip_gradients(self, optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        nn.utils.clip_grad_value_(optimizer.param_groups[0]["params"], self._LIMIT)


class CompactRecipe(ProjectorRecipe):
    """The same losses, arranged to give a useful projector in minutes on a CPU."""

    network, width, batch_size, period, adversarial = "compact", 32, 16, 16, 0.1
    perturb = staticmethod(perturbation.broad)

    _USUAL_ERROR, _LEAST_ERROR = 6e-3, 1e-3  # Mean squares on [-1, 1]: 28 and 36 dB.
    _DECAYING_SHARE = 0.8

    def make_classifiers(self) -> tuple[nn.Module, nn.Module]:
        return (
            image_classifier(self.projector.layout.planes, self.lesson.width, small=True),
            latent_classifier(self.projector.network.latent_shape, small=True),
        )

    def make_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        projector = Muon(self.projector.parameters(), lr=5e-4, decay=2.0)
        return {"projector": projector, "classifiers": self._classifier_optimizer()}

    def emphasis(self, errors: Tensor) -> Tensor:
        """Count each image by its relative error, or heavy noise would drown all the rest."""
        return self._USUAL_ERROR / (errors + self._LEAST_ERROR)

    def learning_rate_factor(self, progress: float) -> float:
        return min(1.0, (1 - progress) / self._DECAYING_SHARE)


def _surprise(classifier: nn.Module, inputs: Tensor, target: float) -> Tensor:
    """The cross-entropy of the classifier's logits with one target."""
    logits = classifier(inputs)
    return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, target))


def _alone(images: Tensor) -> Batch:
    """A batch that this process does not share with others."""
    return Batch(images, 0, 0.0, Team(images.device))


def _crop(batch: Batch, size: tuple[int, ...]) -> Tensor:
    """Cut a window of `size` from each image at a random place, as floats."""
    images = batch.images
    for axis, side in enumerate(size, start=2):
        if images.shape[axis] > side:
            starts = (batch.rand(1, 1, 1) * (images.shape[axis] - side + 1)).long()
            window = torch.arange(side, device=images.device).view(-1, *[1] * (3 - axis))
            images = images.take_along_dim(starts + window, axis)
    return images.to(torch.float32, memory_format=torch.contiguous_format)
