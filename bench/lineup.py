"""Which peers run a module on each device, and ways to call one on a part of the work."""

import functools
import importlib.util
from collections.abc import Callable

import numpy as np
import peers
import torch
from race import Contender, Setup
from torch import Tensor, nn

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
CHUNK = 64

Lineup = dict[str, Callable[[], peers.Run]]


def torch_peers(
    setup: Setup, module: Callable[[], nn.Module], y: Callable[[], Tensor], convolves: bool
) -> Lineup:
    """Eager torch, in each memory layout that makes a difference."""

    def eager(layout: str) -> peers.Run:
        return peers.eager(_folded(setup, module), y(), LAYOUTS[layout])

    layouts = LAYOUTS if convolves else ["nchw"]
    return {f"torch-eager:{layout}": functools.partial(eager, layout) for layout in layouts}


def onnx_peers(
    setup: Setup, graph: Callable[[], bytes], y: Callable[[], Tensor], **openvino: str
) -> Lineup:
    if setup.device == "cpu":
        return {
            "onnxruntime": lambda: peers.onnx_runtime(graph(), y(), setup.threads),
            "openvino": lambda: peers.openvino(graph(), y(), setup.threads, **openvino),
        }
    if importlib.util.find_spec("tensorrt"):
        return {"tensorrt": lambda: peers.tensorrt(graph(), y())}
    return {}


def all_peers(
    setup: Setup,
    module: Callable[[], nn.Module],
    y: Callable[[], Tensor],
    *,
    convolves: bool = True,
    compiles: bool = True,
    **openvino: str,
) -> Lineup:
    """Each gets a fresh `module()`, and reads the tensor `y()` where it lies on every call.

    Only one lineup in a row may be one that `compiles`, since compiling forgets the last result.
    """
    lineup = torch_peers(setup, module, y, convolves)
    compiled = functools.cache(lambda: peers.compiled(_folded(setup, module), y()))
    if setup.device != "cpu":
        lineup |= {
            name.replace("eager", "graph"): lambda eager=eager: peers.replayed(eager())
            for name, eager in lineup.items()
        }
        if compiles:
            lineup["torch.compile:replayed"] = lambda: peers.replayed(compiled())
    if compiles:
        lineup["torch.compile"] = compiled
    graph = functools.cache(lambda: export(setup, module, y()))
    return lineup | onnx_peers(setup, graph, y, **openvino)


def export(setup: Setup, module: Callable[[], nn.Module], y: Tensor) -> bytes:
    return peers.export(_folded(setup, module), y)


def in_chunks(lineup: Callable[[Callable[[], Tensor]], Lineup], y: Callable[[], Tensor]) -> Lineup:
    """Further settings, which keep activations in the cache. `CHUNK` must divide the batch."""
    window = functools.cache(lambda: y()[:CHUNK].clone())

    def chunked(prepare: Callable[[], peers.Run]) -> peers.Run:
        run, readings, chunk = prepare(), y().numpy(), window().numpy()
        images = np.empty((len(readings), *run().shape[1:]), np.float32)

        def run_all() -> np.ndarray:
            for start in range(0, len(readings), CHUNK):
                chunk[:] = readings[start : start + CHUNK]
                images[start : start + CHUNK] = np.asarray(run())
            return images

        return run_all

    return {
        f"{name}:chunks": functools.partial(chunked, prepare)
        for name, prepare in lineup(window).items()
    }


def contenders(lineup: Lineup) -> dict[str, Contender]:
    return {name: Contender(prepare) for name, prepare in lineup.items()}


@torch.inference_mode(False)
def _folded(setup: Setup, module: Callable[[], nn.Module]) -> nn.Module:
    return peers.fold_batch_norm(module()).to(setup.device, setup.dtype)
