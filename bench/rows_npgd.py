"""NPGD against other runtimes, and the gradient step against torch."""

import functools
import importlib.util
from collections.abc import Iterator

import numpy as np
import peers
import torch
from bundled import NAME, Bundled
from networks import DESIGNS, Network, network
from race import OURS, Contender, Race, Row, Setup
from sensors import gradient_step

import pycsgan.torch_ops  # noqa: F401

GPU_BATCH = 256
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def batches(setup: Setup, cpu_batch: int = 64) -> tuple[int, int]:
    return 1, cpu_batch if setup.device == "cpu" else GPU_BATCH


def rows(setup: Setup) -> Iterator[Row]:
    for name in (*DESIGNS, NAME):
        for frames in batches(setup, DESIGNS[name].batches[-1]) if name in DESIGNS else batches(setup):
            yield Row("npgd", name, frames, functools.partial(_npgd, setup, name, frames))
    if setup.precision == "fp32":
        for m, n in ((39, 784), (614, 12288)):
            for frames in batches(setup):
                yield Row("step", f"{m}x{n}", frames, functools.partial(_step, setup, m, n, frames))


def exact_images(subject: Network | Bundled, frames: int, device: str) -> torch.Tensor:
    """The modules as they were written, in float64."""
    y = torch.tensor(subject.readings(frames), dtype=torch.float64, device=device)
    return subject.module().to(device, torch.float64)(y)


def _npgd(setup: Setup, name: str, frames: int) -> Race:
    def subject() -> Network | Bundled:
        return Bundled() if name == NAME else network(name)

    def readings() -> torch.Tensor:
        return torch.tensor(subject().readings(frames), dtype=setup.dtype, device=setup.device)

    def module() -> torch.nn.Module:
        with torch.inference_mode(False):
            return peers.fold_batch_norm(subject().module()).to(setup.device, setup.dtype)

    def ours() -> peers.Run:
        with torch.inference_mode(False):
            decoder = subject().decoder(**vars(setup))
        y = subject().readings(frames)
        y = y if setup.device == "cpu" else torch.tensor(y, device=setup.device)
        return lambda: decoder.decode(y).image

    def eager(layout: str) -> peers.Run:
        return peers.eager(module(), readings(), LAYOUTS[layout])

    compiled = functools.cache(lambda: peers.compiled(module(), readings()))
    graph = functools.cache(lambda: peers.export(module(), readings()))
    field = {OURS: ours}
    field |= {f"torch-eager:{layout}": functools.partial(eager, layout) for layout in LAYOUTS}
    if setup.device == "cpu":
        field["torch.compile"] = compiled
        field["onnxruntime"] = lambda: peers.onnx_runtime(graph(), readings(), setup.threads)
        if name != NAME:  # OpenVINO 2026.5 crashes the process while it compiles that graph.
            field["openvino"] = lambda: peers.openvino(graph(), readings(), setup.threads)
    else:
        for layout in LAYOUTS:
            field[f"torch-graph:{layout}"] = lambda layout=layout: peers.replayed(eager(layout))
        field["torch.compile:called"] = compiled
        field["torch.compile:replayed"] = lambda: peers.replayed(compiled())
        if importlib.util.find_spec("tensorrt"):
            field["tensorrt"] = lambda: peers.tensorrt(graph(), readings())
    return Race(
        {contender: Contender(prepare) for contender, prepare in field.items()},
        lambda: exact_images(subject(), frames, setup.device),
        setup.tolerance,
    )


def _step(setup: Setup, m: int, n: int, frames: int) -> Race:
    @functools.cache
    def operands() -> list[torch.Tensor]:
        random = np.random.default_rng(0)
        arrays = [
            random.standard_normal(shape, "f4") for shape in ((frames, n), (frames, m), (m, n))
        ]
        return [torch.tensor(array, device=setup.device) for array in arrays]

    def bound(function: peers.Run) -> peers.Run:
        return functools.partial(function, *operands(), 1 / n)

    field = {
        OURS: Contender(lambda: bound(torch.ops.pycsgan.gradient_step)),
        "torch-eager": Contender(lambda: bound(gradient_step)),
    }
    if setup.device != "cpu":
        field["torch-graph"] = Contender(lambda: peers.replayed(bound(gradient_step)))
    return Race(
        field,
        lambda: gradient_step(*(each.double() for each in operands()), 1 / n),
        setup.tolerance,
    )
