"""ADMM with a projector that knows nothing of the sensor, so that one serves any operator.

Importing this module does not import torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pycsgan.operators import Operator, dense
from pycsgan.operators.grid import Grid, checked_shape, whole
from pycsgan.operators.wavelet import full_depth
from pycsgan.runtime.decoder import Decoder
from pycsgan.runtime.sensor import check_built_for
from pycsgan.solvers.arguments import choice, count, positive
from pycsgan.solvers.coverage import Coverage

if TYPE_CHECKING:
    from torch import nn

    from pycsgan.solvers.priors import Prior

__all__ = ["Wavelet", "compile", "with_operator"]

# These two are in units of the operator's scale.
_DEFAULT_WAVELET_WEIGHT = 0.02  # Times the image's root mean square.
_MOST_RHO = 1e6
_MOST_LEVELS = 26


@dataclass(frozen=True)
class Wavelet:
    """The prior `weight * |W x|_1`, with W the periodic db4 transform of each channel.

    As a projector it soft-thresholds every coefficient at `weight / rho`.
    """

    weight: float | None = None
    """λ. The default follows the operator's scale and each frame's brightness."""
    levels: int | None = None
    """The default leaves one coarse coefficient in each channel: 6 for 64x64."""


def compile(
    projector: "nn.Module | tuple[nn.Module, nn.Module] | Wavelet",
    A: Any,
    shape: Sequence[int] | None = None,
    *,
    rho: float | None = None,
    iterations: int | None = None,
    tolerance: float | None = None,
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
        rho: The penalty, in the units of AᵀA. The default follows A's scale and the share of a
            smooth image that A measures. Raise it if frames diverge or are noisy.
        iterations: The most passes to make. The default follows A and the projector: from 3
            for down-sampling to 200. More passes can make a worse image.
        tolerance: A frame stops once the mean of (x - z)^2 + (z - previous z)^2 is within the
            square of this. The default is 1e-4 of z's root mean square. 0 makes every pass.
        tile: The shape that the module takes: by default its `shape` attribute, or else the
            image's. Images of another size are projected as overlapping tiles, and blended.
        order: "F" if the matrix `A` was built for MATLAB's `x(:)`.
        device, threads, precision, kernels: As for `load`.

    Raises:
        ValueError: An argument does not fit, or a module holds a layer that is not supported.
    """
    from pycsgan.solvers.admm import build_admm

    operator = _operator(A, shape, order)
    coverage = Coverage.of(operator)
    prior = _prior(projector, operator, coverage, tile)
    defaults = {"rho": coverage.rho, "iterations": coverage.passes(prior.compact)}
    given = {"rho": rho, "iterations": iterations, "tolerance": tolerance}
    program = build_admm(prior, operator, **_settings(coverage, defaults, given))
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

    Nothing is trained. Arguments are those of `compile`. The detector and the tolerance are kept,
    and rho and a wavelet prior's weight keep their ratios to their defaults. The count of passes is
    kept only if both operators have the same default count; otherwise it is the new one's.

    Raises:
        ValueError: The decoder is not from ADMM, or its projector or detector is tied to its A.
    """
    from pycsgan.solvers.admm import build_admm
    from pycsgan.solvers.priors import NetworkPrior

    if not isinstance(decoder, Decoder):
        raise TypeError(f"decoder must be a Decoder, as from load; got {type(decoder).__name__}")
    plain = decoder.with_detector(None)
    old = plain.metadata
    if not isinstance(old, dict) or old.get("solver") != "admm":
        raise ValueError(
            "only an ADMM decoder can take a new operator; any other is tied to its own sensor"
        )
    if shape is None and not isinstance(A, Operator):
        shape = decoder.shape
    operator = _operator(A, shape, order)
    coverage = Coverage.of(operator)
    try:
        ratio, note = coverage.scale / positive("scale", old["scale"]), old["projector"]
        if choice("kind", note["kind"], ["network", "wavelet"]) == "wavelet":
            weight = None if note["weight"] is None else positive("weight", note["weight"]) * ratio
            prior = _prior(Wavelet(weight, note["levels"]), operator, coverage, None)
        else:
            prior = NetworkPrior.stored_in(plain.program, note)
        passes, old_passes = coverage.passes(prior.compact), count("iterations", old["iterations"])
        alike = passes == count("iterations", old["default_iterations"])
        kept = {
            "rho": coverage.rho * positive("rho", old["rho"]) / positive("rho", old["default_rho"]),
            "iterations": old_passes if alike else passes,
            "tolerance": _tolerance(old["tolerance"]),
        }
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the decoder's description of ADMM is damaged ({error!r})") from None
    if isinstance(prior, NetworkPrior) and prior.fragment.uses_readings:
        raise ValueError("this decoder's projector takes y, so it is tied to its own sensor")
    given = {"rho": rho, "iterations": iterations, "tolerance": tolerance}
    program = build_admm(prior, operator, **_settings(coverage, kept, given))
    new = Decoder.from_program(program, **vars(decoder.placement))
    try:
        return new.with_detector(decoder.detector)
    except ValueError as error:
        raise ValueError(
            f"the decoder's detector does not carry over to A ({error}). Pass "
            "decoder.with_detector(None), and call with_detector on the result"
        ) from None


def _operator(A: Any, shape: Sequence[int] | None, order: str) -> Operator:
    if not isinstance(A, Operator):
        if shape is None:
            raise TypeError("shape is needed, since A is not one of pycsgan.operators")
        return dense(A, shape, order=order)
    shape = A.image_shape if shape is None else checked_shape(shape)
    check_built_for(A.image_shape, shape, order)
    return A.reshaped(shape)


def _settings(
    coverage: Coverage, defaults: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    chosen = defaults | {name: value for name, value in given.items() if value is not None}
    rho = positive("rho", chosen["rho"])
    if rho > _MOST_RHO * coverage.scale:
        raise ValueError(
            f"rho={rho:g} would all but ignore the readings, since the eigenvalues of A Aᵀ are "
            f"about {coverage.scale:.3g}; leave rho out to have it follow that scale"
        )
    return {
        "rho": rho,
        "iterations": count("iterations", chosen["iterations"]),
        "tolerance": _tolerance(chosen.get("tolerance")),
    }


def _tolerance(value: Any) -> float | None:
    return None if value is None else positive("tolerance", value, or_zero=True)


def _prior(
    projector: Any, operator: Operator, coverage: Coverage, tile: Sequence[int] | None
) -> "Prior":
    from pycsgan.lowering.network import check_module
    from pycsgan.solvers.npgd import Projector
    from pycsgan.solvers.priors import NetworkPrior, WaveletPrior

    if isinstance(projector, Wavelet):
        if tile is not None:
            raise ValueError("tile applies to networks; the wavelet prior takes any image whole")
        levels = projector.levels
        levels = full_depth(Grid.of(operator.image_shape)) if levels is None else levels
        levels = whole("levels", levels, most=_MOST_LEVELS)
        if projector.weight is not None:
            return WaveletPrior(positive("weight", projector.weight), levels)
        # A⁺y holds about this share of the image's energy.
        share = max(coverage.share, coverage.flat_share)
        weight = _DEFAULT_WAVELET_WEIGHT * coverage.scale / share**0.5
        return WaveletPrior(weight, levels, relative=True)
    if isinstance(projector, tuple | list) and len(projector) == 2:
        projector = Projector(*projector)
    module = check_module(projector, "projector")
    tile = getattr(module, "shape", operator.image_shape) if tile is None else tile
    return NetworkPrior.of(module, checked_shape(tile, "tile"), len(operator))
