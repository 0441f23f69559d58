"""ADMM with a projector that knows nothing of the sensor, so that one serves any operator.

Importing this module does not import torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pycsgan.operators import Operator, dense
from pycsgan.operators.grid import Grid, checked_shape, whole
from pycsgan.operators.wavelet import deepest_level
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.sensor import check_built_for
from pycsgan.solvers.arguments import choice, count, positive

if TYPE_CHECKING:
    from torch import nn

    from pycsgan.solvers.priors import Prior

__all__ = ["Wavelet", "compile", "with_operator"]

# These two are in units of the operator's scale.
_DEFAULT_WAVELET_WEIGHT = 0.01
_MOST_RHO = 1e6
_MOST_LEVELS = 26


@dataclass(frozen=True)
class Wavelet:
    """The prior `weight * |W x|_1`, with W the periodic db4 transform of each channel.

    As a projector it soft-thresholds every coefficient at `weight / rho`.
    """

    weight: float | None = None
    """λ. The default, 0.01 times the operator's scale, is for pixels in [0, 1]."""
    levels: int | None = None
    """The default is as deep as the image allows: 3 for 64x64."""


def compile(
    projector: "nn.Module | tuple[nn.Module, nn.Module] | Wavelet",
    A: Any,
    shape: Sequence[int] | None = None,
    *,
    rho: float | None = None,
    iterations: int = 50,
    tolerance: float = 1e-4,
    tile: Sequence[int] | None = None,
    order: str = "C",
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "fp32",
    kernels: str | None = None,
) -> Decoder:
    """A decoder that starts from u = 0 and z = A⁺y, repeats these updates, and returns z::

        x = projector(z - u)
        z = argmin |y - A z|^2 + rho |x + u - z|^2
        u = u + x - z

    Args:
        projector: A module from images to images, a pair (G, G+) for G(G+(x)), or a `Wavelet`.
        A: One of `pycsgan.operators`, or anything that `operators.dense` takes.
        shape: One image's shape. An operator knows its own.
        rho: The penalty, in the units of AᵀA. The default is `Operator.scale` times the share
            of a smooth image's energy that A measures. Raise it if frames diverge or are noisy.
        iterations: The most passes to make.
        tolerance: A frame stops once the mean of (x - z)^2 + (z - previous z)^2 is within the
            square of this. At 0 every frame makes every pass.
        tile: The shape that the module takes: by default its `shape` attribute, or else the
            image's. Images of another size are projected as overlapping tiles, and blended.
        order: "F" if the matrix `A` was built for MATLAB's `x(:)`.
        device, threads, precision, kernels: As for `load`.

    Raises:
        ValueError: An argument does not fit, or a module holds a layer that is not supported.
    """
    from pycsgan.solvers.admm import build_admm

    operator = _operator(A, shape, order)
    settings = _settings(operator, rho, iterations, tolerance)
    program = build_admm(_prior(projector, operator, tile), operator, **settings)
    return Decoder.from_program(
        program, device=device, threads=threads, precision=precision, kernels=kernels
    )


def with_operator(
    decoder: Decoder,
    A: Any,
    shape: Sequence[int] | None = None,
    *,
    rho: float | None = None,
    iterations: int | None = None,
    tolerance: float | None = None,
    order: str = "C",
) -> Decoder:
    """A new decoder for the sensor `A`, with the projector and the device of an ADMM `decoder`.

    Nothing is trained. Arguments are those of `compile`, and default to the decoder's, except that
    rho and a wavelet prior's weight keep their ratios to their defaults for the operator.

    Raises:
        ValueError: The decoder is not from ADMM, or its projector takes y.
    """
    from pycsgan.solvers.admm import build_admm, default_rho
    from pycsgan.solvers.priors import NetworkPrior

    if not isinstance(decoder, Decoder):
        raise TypeError(f"decoder must be a Decoder, as from load; got {type(decoder).__name__}")
    old = decoder.metadata
    if not isinstance(old, dict) or old.get("solver") != "admm":
        raise ValueError(
            "only an ADMM decoder can take a new operator; any other is tied to its own sensor"
        )
    if shape is None and not isinstance(A, Operator):
        shape = decoder.shape
    operator = _operator(A, shape, order)
    scale, usual_rho = operator.scale, default_rho(operator)
    try:
        ratio, note = scale / positive("scale", old["scale"]), old["projector"]
        kept_rho = usual_rho * positive("rho", old["rho"]) / positive("rho", old["default_rho"])
        kept = {
            "rho": kept_rho,
            "iterations": count("iterations", old["iterations"]),
            "tolerance": positive("tolerance", old["tolerance"], or_zero=True),
        }
        if note["kind"] == "wavelet":
            wavelet = Wavelet(positive("weight", note["weight"]) * ratio, note["levels"])
            prior = _prior(wavelet, operator, None)
        else:
            choice("kind", note["kind"], ["network"])
            prior = NetworkPrior.stored_in(decoder.program, note)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the decoder's description of ADMM is damaged ({error!r})") from None
    if isinstance(prior, NetworkPrior) and prior.fragment.uses_readings:
        raise ValueError("this decoder's projector takes y, so it is tied to its own sensor")
    given = {"rho": rho, "iterations": iterations, "tolerance": tolerance}
    changes = {name: value for name, value in given.items() if value is not None}
    program = build_admm(prior, operator, **_settings(operator, **(kept | changes)))
    return Decoder.from_program(program, **vars(decoder.placement))


def _operator(A: Any, shape: Sequence[int] | None, order: str) -> Operator:
    if not isinstance(A, Operator):
        if shape is None:
            raise TypeError("shape is needed, since A is not one of pycsgan.operators")
        return dense(A, shape, order=order)
    shape = A.image_shape if shape is None else checked_shape(shape)
    check_built_for(A.image_shape, shape, order)
    return A.reshaped(shape)


def _settings(operator: Operator, rho: Any, iterations: Any, tolerance: Any) -> dict[str, Any]:
    from pycsgan.solvers.admm import default_rho

    settings = {
        "iterations": count("iterations", iterations),
        "tolerance": positive("tolerance", tolerance, or_zero=True),
        "rho": default_rho(operator) if rho is None else positive("rho", rho),
    }
    if settings["rho"] > _MOST_RHO * operator.scale:
        raise ValueError(
            f"rho={settings['rho']:g} would all but ignore the readings, since the eigenvalues "
            f"of A Aᵀ are about {operator.scale:.3g}; leave rho out to have it follow that scale"
        )
    return settings


def _prior(projector: Any, operator: Operator, tile: Sequence[int] | None) -> "Prior":
    from pycsgan.lowering.network import check_module
    from pycsgan.solvers.npgd import Projector
    from pycsgan.solvers.priors import NetworkPrior, WaveletPrior

    if isinstance(projector, Wavelet):
        if tile is not None:
            raise ValueError("tile applies to networks; the wavelet prior takes any image whole")
        weight, levels = projector.weight, projector.levels
        weight = _DEFAULT_WAVELET_WEIGHT * operator.scale if weight is None else weight
        levels = deepest_level(Grid.of(operator.image_shape)) if levels is None else levels
        return WaveletPrior(positive("weight", weight), whole("levels", levels, most=_MOST_LEVELS))
    if isinstance(projector, tuple | list) and len(projector) == 2:
        projector = Projector(*projector)
    module = check_module(projector, "projector")
    tile = getattr(module, "shape", operator.image_shape) if tile is None else tile
    return NetworkPrior.of(module, checked_shape(tile, "tile"), len(operator))
