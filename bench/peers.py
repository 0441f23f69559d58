"""Other runtimes, each set up as its own guide advises for a fixed shape and the least latency.

Each takes a module from readings to images, which it may alter, and the readings on their device.
It returns a function that decodes them. No peer computes the residuals and statuses that we do.
An `owner` argument keeps alive the memory that a runtime only points into.
"""

import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

Run = Callable[[], Any]


def fold_batch_norm(module: nn.Module) -> nn.Module:
    for chain in [part for part in module.modules() if isinstance(part, nn.Sequential)]:
        for index in reversed(range(1, len(chain))):
            layer, norm = chain[index - 1], chain[index]
            if isinstance(norm, nn.BatchNorm1d):
                chain[index - 1] = fuse_linear_bn_eval(layer, norm)
            elif isinstance(norm, nn.BatchNorm2d):
                transposed = isinstance(layer, nn.ConvTranspose2d)
                chain[index - 1] = fuse_conv_bn_eval(layer, norm, transposed)
            else:
                continue
            del chain[index]
    return module.eval().requires_grad_(False)


def eager(module: nn.Module, y: Tensor, layout: torch.memory_format) -> Run:
    module.to(memory_format=layout)
    return lambda: module(y)


def compiled(module: nn.Module, y: Tensor) -> Run:
    """Freezing packs the weights, fuses activations and chooses the layout.

    Of an iteration it compiles the networks once, since nothing fuses across a matrix product.
    """
    # Every row compiles the same method, which would soon pass the limit on recompiling.
    torch.compiler.reset()
    method = "project" if hasattr(module, "project") else "forward"
    with torch._inductor.config.patch(freezing=True):
        function = torch.compile(getattr(module, method), fullgraph=True, dynamic=False)
        setattr(module, method, function)
        module(y)
    return lambda: module(y)


def replayed(run: Run) -> Run:
    """`run`, captured in a CUDA graph."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        images = run()

    def replay(owner: Run = run) -> Any:
        graph.replay()
        return images

    return replay


def export(module: nn.Module, y: Tensor) -> bytes:
    """The whole unrolled decode as one ONNX graph with static shapes."""
    file = io.BytesIO()
    names = {"input_names": ["y"], "output_names": ["x"]}
    # The tracing exporter takes a tenth of the newer one's time, for the same operators.
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        torch.onnx.export(module, (y.clone(),), file, dynamo=False, **names)
    return file.getvalue()


def onnx_runtime(graph: bytes, y: Tensor, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    shape = session.get_outputs()[0].shape
    if not all(isinstance(size, int) for size in shape):
        shape = session.run(None, {"y": y.numpy()})[0].shape
    images = np.empty(shape, np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("y", ort.OrtValue.ortvalue_from_numpy(y.numpy()))
    binding.bind_ortvalue_output("x", ort.OrtValue.ortvalue_from_numpy(images))

    def run(owner: Tensor = y) -> np.ndarray:
        session.run_with_iobinding(binding)
        return images

    return run


def openvino(graph: bytes, y: Tensor, threads: int, **properties: str) -> Run:
    # Importing OpenVINO reports usage if it can import this package, and None makes that fail.
    sys.modules.setdefault("openvino_telemetry", None)
    import openvino as ov

    # Left alone, it computes in bfloat16 where the processor can, and pins the calling thread.
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
        **properties,
    }
    core = ov.Core()
    request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
    readings = y.numpy()
    return lambda: request.infer(readings, share_inputs=True, share_outputs=True)[0]


def tensorrt(graph: bytes, y: Tensor) -> Run:
    """Strongly typed, so that it keeps to the graph's precision, and replayed as a CUDA graph."""
    import tensorrt as trt

    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise RuntimeError(f"TensorRT cannot read the graph: {parser.get_error(0)}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context = engine.create_execution_context()
    images = y.new_empty(tuple(engine.get_tensor_shape("x")))
    context.set_tensor_address("y", y.data_ptr())
    context.set_tensor_address("x", images.data_ptr())

    def run(owner: Any = (logger, runtime, engine, y)) -> Tensor:
        context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
        return images

    return replayed(run)
