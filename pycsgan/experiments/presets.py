"""The two presets: `paper`, with the published settings, and `quick`, for a CPU."""

import math
from collections.abc import Iterable
from dataclasses import replace

from pycsgan.experiments.study import Curve, Figure, LatentDescent, Model, Solver, Study
from pycsgan.models.layers import SIGNED, UNIT
from pycsgan.training.paper import Inverse, Optimizer, PaperMethod, Prior

QUICK_CELEBA_LIMIT = 20_000
"""`quick` trains for too few steps to need more faces than this."""

_PERCENTS = (2, 5, 10)
_PAPER_SNRS = (*range(-20, 21, 2), math.inf)
_BOTH = (Solver.PGD, Solver.NPGD)
_NOISY_CONDITION_DB = (-5.0, 25.0)


def quick_mnist() -> Study:
    """Narrow networks, small batches and high, decaying rates; the solvers are the paper's."""

    def model(name: str, steps: int, inverse_steps: int) -> Model:
        method = PaperMethod.quick(name.lower())
        return Model(name, method.prior, steps, method.inverse, inverse_steps)

    return _mnist(
        mlpgan=model("MLPGAN", 12_000, 10_000),
        dcgan=model("DCGAN", 14_000, 8000),
        mcdcgan=model("mcDCGAN", 9000, 4000),
        began=model("mcDCBEGAN", 5000, 3000),
        vae=model("VAE", 24_000, 5000),
        snrs_db=(-20, -10, -5, 0, 5, 10, 20, math.inf),
    )


def paper_mnist(training_images: int) -> Study:
    """200 epochs for each generator and 100 for each pseudo-inverse."""

    def model(name: str) -> Model:
        return _for_epochs(name, Prior(method=name.lower()), 200, training_images)

    return _mnist(
        mlpgan=model("MLPGAN"),
        dcgan=model("DCGAN"),
        mcdcgan=model("mcDCGAN"),
        began=model("mcDCBEGAN"),
        vae=model("VAE"),
        snrs_db=_PAPER_SNRS,
        bora=_for_epochs(
            "VAE of Bora et al.",
            Prior(method="vae", optimizer=Optimizer(lr=1e-3, beta1=0.9, batch_size=100)),
            100,
            training_images,
        ),
    )


def quick_celeba() -> Study:
    """5% only, with one short training of each model standing for both of the paper's."""
    gan = Optimizer(lr=1e-3, beta1=0.5, batch_size=16, decay=True)
    inverse = Inverse(optimizer=replace(gan, beta1=0.9))
    conditional = Prior(method="mcdcgan", width=16, optimizer=gan, mismatch=True)
    began = Prior(method="mcdcbegan", width=16, optimizer=gan, gamma=0.8, gain=0.05)
    models = (
        Model("DCGAN", Prior(method="dcgan", width=16, optimizer=gan), 6000, inverse, 2000),
        Model("mcDCGAN", conditional, 5000, inverse, 1500),
        Model("mcDCBEGAN", began, 2500, inverse, 1500),
    )
    return _celeba(models, models, (5,), (-20, -10, 0, 20, math.inf), test_images=32)


def paper_celeba(training_images: int) -> Study:
    """5 epochs for Figures 6 and 8, and 40 for Figures 7 and 9."""
    gan = Optimizer(lr=2e-4, beta1=0.5, batch_size=128)

    def models(epochs: int) -> list[Model]:
        return [
            _for_epochs(
                f"{name} ({epochs} epochs)",
                Prior(method=name.lower(), optimizer=gan),
                epochs,
                training_images,
            )
            for name in ("DCGAN", "mcDCGAN", "mcDCBEGAN")
        ]

    return _celeba(models(5), models(40), _PERCENTS, _PAPER_SNRS, test_images=128)


def _for_epochs(name: str, prior: Prior, epochs: int, images: int) -> Model:
    inverse = Inverse()
    steps = math.ceil(epochs * images / prior.optimizer.batch_size)
    return Model(
        name, prior, steps, inverse, math.ceil(100 * images / inverse.optimizer.batch_size)
    )


def _curves(
    models: Iterable[Model], percents: Iterable[int], solvers: Iterable[Solver]
) -> tuple[Curve, ...]:
    return tuple(Curve(m, p, s) for m in models for p in percents for s in solvers)


def _mnist(
    *,
    mlpgan: Model,
    dcgan: Model,
    mcdcgan: Model,
    began: Model,
    vae: Model,
    snrs_db: tuple[float, ...],
    bora: Model | None = None,
) -> Study:
    with_pgd = _curves([dcgan, mcdcgan, began, vae], _PERCENTS, [Solver.PGD])
    with_both = _curves([dcgan, mcdcgan, began], _PERCENTS, _BOTH)
    noisy = replace(
        mcdcgan,
        name="mcDCGAN (noisy condition)",
        prior=replace(mcdcgan.prior, condition_snr_db=_NOISY_CONDITION_DB),
    )
    proposals = _curves([mcdcgan], [5], Solver) + _curves([noisy], [5], _BOTH)
    figures = (
        Figure("figure-2", "MNIST recovered by PGD", with_pgd, shown_snrs_db=(0, math.inf)),
        Figure("figure-3", "MNIST, PGD", with_pgd),
        Figure("figure-4", "MNIST, NPGD and PGD", with_both),
        Figure("figure-5", "MNIST, MLPGAN beside DCGAN", _curves([mlpgan, dcgan], [5], _BOTH)),
        Figure("proposals", "MNIST, the paper's proposals for future work", proposals),
    )
    return Study(
        name="mnist",
        pixels=UNIT,
        figures=figures,
        snrs_db=snrs_db,
        test_images=64,
        latent_descent=LatentDescent(bora or vae),
    )


def _celeba(
    brief: Iterable[Model],
    long: Iterable[Model],
    percents: tuple[int, ...],
    snrs_db: tuple[float, ...],
    test_images: int,
) -> Study:
    with_pgd, with_both = _curves(brief, percents, [Solver.PGD]), _curves(long, [5], _BOTH)
    figures = (
        Figure("figure-6", "CelebA, PGD", with_pgd),
        Figure("figure-7", "CelebA, NPGD and PGD", with_both),
        Figure("figure-8", "CelebA recovered by PGD", with_pgd, shown_snrs_db=(0, math.inf)),
        Figure("figure-9", "CelebA recovered by NPGD and PGD", with_both, (math.inf,)),
    )
    return Study(
        name="celeba", pixels=SIGNED, figures=figures, snrs_db=snrs_db, test_images=test_images
    )
