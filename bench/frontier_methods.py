"""The methods on the chart, and the runtimes that each is run on."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import networks
import numpy as np
import onnx
import peers
import sensors
import torch
from rows_pgd import INNER, LEARNING_RATE, Pgd
from torch import Tensor, nn
from torch.nn.utils import fuse_linear_bn_eval

import pycsgan
from pycsgan import npgd, operators, pgd
from pycsgan.experiments.kept import digest_of, kept_arrays
from pycsgan.experiments.study import ITERATIONS, STEP, Solver
from pycsgan.experiments.workshop import Workshop
from pycsgan.models.dcgan import ConditionalGenerator
from pycsgan.training.linear import fit_linear

OURS, ONNX_RUNTIME, TORCH, NUMPY = "pycsgan", "ONNX Runtime", "torch eager", "NumPy"
_PAPER_MODEL, _PERCENT = "mcDCGAN", 5
_HELD_OUT = 1000
_BUNDLED, _BUNDLED_MINUTES = "mnist-5", 35  # The budget in examples/train_mnist.py.

Setting = Callable[[Tensor], peers.Run]
"""From (B, m) readings, makes the function that decodes them."""


@dataclass(frozen=True)
class Method:
    name: str
    matrix: np.ndarray
    weights: str
    """A digest of all else that decides its images."""
    runtimes: dict[str, Sequence[Setting]]
    """A runtime's first setting is scored, and its fastest is timed."""
    descends: bool = False
    """Descent needs autograd, and magnifies rounding errors until two right runs part company."""


def methods(workshop: Workshop) -> list[Method]:
    """Trains whatever the workshop's folder lacks."""
    decoder = pycsgan.load(_BUNDLED, threads=1)
    return [
        _bundled(workshop, decoder),
        _deepinv(workshop, decoder.matrix),
        *_paper(workshop),
        _linear(workshop, decoder.matrix),
    ]


def _native(decoder: pycsgan.Decoder) -> list[Setting]:
    def prepare(y: Tensor) -> peers.Run:
        readings = y.numpy()
        return lambda: decoder.decode(readings).image

    return [prepare]


def _eager(module: Callable[[], nn.Module]) -> list[Setting]:
    return [
        lambda y, layout=layout: peers.eager(module(), y, layout)
        for layout in (torch.channels_last, torch.contiguous_format)
    ]


def _traced(module: Callable[[], nn.Module]) -> Setting:
    return lambda y: peers.onnx_runtime(peers.export(module(), y), y, threads=1)


def _bundled(workshop: Workshop, decoder: pycsgan.Decoder) -> Method:
    path = workshop.folder / f"{_BUNDLED}.onnx"
    pycsgan.export_onnx(decoder, path)

    def exported(y: Tensor) -> peers.Run:
        """Cut down to the image, with static shapes, like every peer's graph."""
        model = onnx.utils.Extractor(onnx.load(path)).extract_model(["readings"], ["image"])
        graph = model.graph
        graph.node.insert(0, onnx.helper.make_node("Identity", ["y"], ["readings"]))
        graph.node.append(onnx.helper.make_node("Identity", ["image"], ["x"]))
        del graph.value_info[:]
        for port, name in ((graph.input[0], "y"), (graph.output[0], "x")):
            port.name, port.type.tensor_type.shape.dim[0].dim_value = name, len(y)
        return peers.onnx_runtime(model.SerializeToString(), y, threads=1)

    runtimes = {OURS: _native(decoder), ONNX_RUNTIME: [exported]}
    weights = digest_of([], decoder.program.constants, None)
    return Method(f"{_BUNDLED}, trained {_BUNDLED_MINUTES} min", decoder.matrix, weights, runtimes)


def _deepinv(workshop: Workshop, matrix: np.ndarray) -> Method:
    import frontier_deepinv  # The other methods are tested where deepinv is not installed.

    checkpoint = workshop.folder / "training" / "deepinv" / "checkpoint"
    network, history = frontier_deepinv.trained(workshop.task, matrix, checkpoint)
    name = f"deepinv, trained {history.cpu_seconds / 60:.2g} min"
    runtimes = {TORCH: [lambda y: functools.partial(network, y)]}
    return Method(name, matrix, digest_of([network], [], None), runtimes)


def _paper(workshop: Workshop) -> list[Method]:
    curve = next(
        curve
        for curve in workshop.study.curves
        if (curve.model.name, curve.percent, curve.solver) == (_PAPER_MODEL, _PERCENT, Solver.NPGD)
    )
    generator, inverse = workshop.generator(curve.model, _PERCENT), workshop.inverse(curve)
    matrix, shape = workshop.matrix(_PERCENT), workshop.task.shape
    outer = {"iterations": ITERATIONS, "step": STEP, "threads": 1}
    inner = {"latent": curve.model.prior.latent, "inner": INNER, "lr": LEARNING_RATE}
    weights = digest_of([generator, inverse], [], (outer, inner))

    sensor = sensors.Dense(operators.dense(matrix, shape))
    sensor.step = STEP
    network = networks.Network(_folded(generator), inverse, sensor, ITERATIONS)

    def npgd_module() -> nn.Module:
        return peers.fold_batch_norm(network.module())

    def pgd_module() -> nn.Module:
        return peers.fold_batch_norm(networks.own_copy(Pgd(network)))

    with_npgd = {
        OURS: _native(npgd.compile(generator, inverse, matrix, shape, **outer)),
        ONNX_RUNTIME: [_traced(npgd_module)],
        TORCH: _eager(npgd_module),
    }
    with_pgd = {
        OURS: _native(pgd.compile(generator, matrix, shape, **outer, **inner)),
        TORCH: _eager(pgd_module),
    }
    return [
        Method("The paper's NPGD", matrix, weights, with_npgd),
        Method("The paper's PGD", matrix, weights, with_pgd, descends=True),
    ]


@torch.no_grad()
def _folded(generator: ConditionalGenerator) -> networks.Conditional:
    """A copy whose dense layer takes in the readings' scaling and the batch norm that follows it.

    Our lowering does the same, and `peers.fold_batch_norm` cannot see past the reshape.
    """
    dense, unflatten, norm, *rest = copy.deepcopy(list(generator.layers))
    condition = generator.condition
    for_readings = dense.weight[:, -len(condition.mean) :].mul_(condition.gain)
    dense.bias -= for_readings @ condition.mean
    flat_norm = nn.BatchNorm1d(dense.out_features, norm.eps).eval()
    for name in ("weight", "bias", "running_mean", "running_var"):
        getattr(flat_norm, name).view(norm.num_features, -1).copy_(getattr(norm, name)[:, None])
    body = nn.Sequential(fuse_linear_bn_eval(dense, flat_norm), unflatten, *rest)
    return networks.Conditional(body)


def _linear(workshop: Workshop, matrix: np.ndarray) -> Method:
    def fit() -> dict[str, np.ndarray]:
        images, A = workshop.task.floats(workshop.data.train), torch.tensor(matrix).double()
        gain, offset = fit_linear(images[_HELD_OUT:], images[:_HELD_OUT], A, snr_db=100).start
        return {"gain": gain.T.float().contiguous().numpy(), "offset": offset.float().numpy()}

    key = digest_of([], [matrix, workshop.data.train.numpy()], _HELD_OUT)
    kept = kept_arrays(workshop.folder / "training" / "linear.npz", key, fit)
    gain, offset = kept["gain"], kept["offset"]

    def prepare(y: Tensor) -> peers.Run:
        readings = y.numpy()
        return lambda: readings @ gain + offset

    return Method("Linear estimate", matrix, key, {NUMPY: [prepare]})
