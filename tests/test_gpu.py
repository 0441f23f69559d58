"""What only a real GPU can show: streams, graph capture, threads, devices and half precision."""

import gc
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import numpy as np
import pytest
import torch
from native_runner import check_interface, compile_c
from small_decoders import READINGS, SHAPE, assert_decodes, randn, small_decoder
from torch import nn

import pycsgan
from pycsgan import Status, metrics, npgd
from pycsgan.torch_ops import gradient_step, release_captures

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]

_BUSY_CYCLES = 1_000_000_000  # About half a second.
_HALF_KERNELS = "layers:C"  # Left to timing, half precision may go unused.
_LAYERS = "layers:b"  # Unlike the one-launch path, it has a workspace that calls could fight over.


def frames(count, seed=0, device="cuda"):
    return randn(count, READINGS, seed=seed, device=device)


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


@pytest.fixture(scope="module")
def digits():
    with resources.files("pycsgan").joinpath("data", "mnist-digits.npy").open("rb") as file:
        return np.load(file)


@pytest.fixture(params=[None, _LAYERS], ids=["tuned", "layers"])
def kernels(request):
    return request.param


@pytest.fixture
def mnist(kernels):
    return pycsgan.load("mnist-5", device="cuda", kernels=kernels)


@pytest.mark.parametrize("count", [1, 300])
def test_work_queues_behind_a_busy_side_stream(kernels, count):
    decoder = small_decoder("cuda", kernels=kernels)
    fresh, A = frames(count), randn(READINGS, 20, device="cuda")
    y, side = torch.zeros_like(fresh), torch.cuda.Stream()

    def work():
        images = decoder(y)
        return images, gradient_step(images.flatten(1), y, A, 0.5)

    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        work()  # Loading a kernel for the first time may wait for the whole device.
        torch.cuda._sleep(_BUSY_CYCLES)
        y.copy_(fresh)
        images, stepped = work()
        assert not side.query(), "the calls waited for the stream"
    side.synchronize()
    assert_decodes(images, fresh)
    expected = gradient_step(images.flatten(1).double(), fresh.double(), A.double(), 0.5)
    torch.testing.assert_close(stepped, expected.float(), rtol=1e-4, atol=1e-4)


def test_streams_share_a_decoder(mnist, digits):
    y = torch.tensor(mnist.measure(digits), device="cuda").repeat(50, 1)
    batches = [y.roll(shift, 0) for shift in range(4)]
    expected = [mnist(batch) for batch in batches]
    torch.cuda.synchronize()
    images = []
    for batch in batches:
        with torch.cuda.stream(torch.cuda.Stream()):
            images.append(mnist(batch))
    torch.cuda.synchronize()
    assert all(map(torch.equal, images, expected))


@pytest.mark.parametrize("count", [1, 300])
def test_a_graph_replays_on_new_readings_and_outlives_its_decoder(kernels, count):
    decoders, y = [small_decoder("cuda", kernels=kernels)], frames(count)
    graph, images = captured(lambda: (decoders[0](y), decoders[0](2 * y)))
    decoders[0] = small_decoder("cuda", seed=1)  # Would take over the first one's memory.
    gc.collect()
    for seed in (1, 2):
        y.copy_(frames(count, seed))
        graph.replay()
        assert_decodes(images[0], y)
        assert_decodes(images[1], 2 * y)


def test_graphs_and_eager_calls_run_side_by_side(mnist, digits):
    y = torch.tensor(mnist.measure(digits), device="cuda").repeat(20, 1)
    batches = [y.roll(shift, 0) for shift in range(3)]
    expected = [mnist(batch) for batch in batches]
    # The second capture finds no idle context, and has to make one while it is under way.
    graphs, images = zip(*(captured(lambda y=y: mnist(y)) for y in batches[:2]), strict=True)
    streams = [torch.cuda.Stream() for _ in graphs]
    for _ in range(20):
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
        eager = mnist(batches[2])
        torch.cuda.synchronize()
        torch.testing.assert_close([*images, eager], expected)
    release_captures(mnist)
    assert torch.equal(mnist(batches[0]), expected[0])


@pytest.mark.parametrize("tensor_step", [False, True])
def test_the_step_can_be_captured(tensor_step):
    x, y, A = (randn(*shape, device="cuda") for shape in ((3, 20), (3, 6), (6, 20)))
    step = torch.tensor(0.5, device="cuda") if tensor_step else 0.5
    gradient_step(x, y, A, step)
    graph, out = captured(lambda: gradient_step(x, y, A, step))
    y.mul_(2)
    step *= 3 if tensor_step else 1
    graph.replay()
    torch.testing.assert_close(out, x + step * (y - x @ A.T) @ A, rtol=1e-4, atol=1e-4)


def test_torch_compile_may_capture_a_decode():
    torch.compiler.reset()
    decoder = small_decoder("cuda")
    compiled = torch.compile(lambda y: decoder(2 * y) + 1, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        y = frames(3, seed)
        assert_decodes(compiled(y) - 1, 2 * y)


def test_threads_share_a_decoder(kernels):
    decoder = small_decoder("cuda", kernels=kernels)

    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            y = frames(40, seed)
            return [decoder(y).cpu(), torch.from_numpy(decoder.decode(y.cpu().numpy()).image)]

    with ThreadPoolExecutor(4) as pool:
        for seed, results in enumerate(pool.map(work, range(16))):
            for images in results:
                assert_decodes(images, frames(40, seed, "cpu"))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu():
    with torch.cuda.device(1):
        decoder = small_decoder("cuda")
    assert decoder.device == "cuda:1"
    y, A = frames(3, device="cuda:1"), randn(READINGS, 20, device="cuda:1")
    assert_decodes(decoder(y), y)
    stepped = gradient_step(y.new_zeros(3, 20), y, A, 1)
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close(stepped, y @ A, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match="y is on cuda:0 and the decoder is on cuda:1"):
        decoder(frames(3))


def test_a_new_thread_needs_no_gpu_of_its_own():
    decoder, y = small_decoder("cuda"), frames(3, device="cpu")
    with ThreadPoolExecutor(1) as pool:
        images = pool.submit(decoder, y.numpy()).result()
    assert_decodes(torch.from_numpy(images), y)


def test_misplaced_requests_are_refused():
    with pytest.raises(ValueError, match="the decoder is on the CPU"):
        small_decoder()(frames(1))
    with pytest.raises(RuntimeError, match="no GPU 9999"):
        small_decoder("cuda:9999")


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_host_arrays_on_a_cuda_decoder(count):
    decoder, y = small_decoder("cuda"), frames(count, device="cpu")
    out = np.empty((count, *SHAPE), np.float32)
    assert decoder.decode(y.numpy(), out=out).image is out
    assert_decodes(torch.from_numpy(out), y)
    assert_decodes(decoder.decode(y).image, y)


def test_cupy_arrays_stay_on_the_gpu():
    cupy = pytest.importorskip("cupy")
    decoder, y = small_decoder("cuda"), frames(3, device="cpu")
    with cupy.cuda.Stream(non_blocking=True):
        result = decoder.decode(cupy.asarray(y.numpy()))
        assert isinstance(result.status, cupy.ndarray)
        assert_decodes(torch.from_numpy(result.image.get()), y)


@pytest.mark.parametrize("kernels", [None, _HALF_KERNELS])
def test_half_precision_is_within_a_twentieth_of_a_decibel(digits, kernels):
    full = pycsgan.load("mnist-5")
    half = pycsgan.load("mnist-5", device="cuda", precision="fp16", kernels=kernels)
    for truth in (digits, np.tile(digits, (25, 1, 1))):
        y = full.measure(truth)
        decibels = [metrics.psnr(truth, decoder(y), peak=1).mean() for decoder in (full, half)]
        assert abs(decibels[0] - decibels[1]) <= 0.05


def test_half_precision_reports_an_overflow_in_that_frame_alone(digits):
    half = pycsgan.load("mnist-5", device="cuda", precision="fp16", kernels=_HALF_KERNELS)
    y = half.measure(digits)
    clean = half.decode(y)
    y[3] *= 1e9
    result, others = half.decode(y), np.arange(len(y)) != 3
    assert not result.ok[3]
    np.testing.assert_array_equal(result.status[others], clean.status[others])
    np.testing.assert_array_equal(result.image[others], clean.image[others])

    # mnist-5 may call that frame unusual first. This decoder has no such check.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        layers = nn.Linear(128, 256), nn.Sequential(nn.Linear(256, 128), nn.ReLU())
    placement = {"device": "cuda", "precision": "fp16", "kernels": _HALF_KERNELS}
    plain = npgd.compile(*layers, randn(39, 256) / 16, (256,), iterations=1, **placement)
    assert np.flatnonzero(plain.decode(y).status == Status.OVERFLOW).tolist() == [3]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_pinned_kernels_repeat_exactly(digits, precision):
    first = pycsgan.load("mnist-5", device="cuda", precision=precision)
    second = pycsgan.load("mnist-5", device="cuda", precision=precision, kernels=first.kernels)
    assert second.kernels == first.kernels
    for count in (1, 12, 300):
        y = np.resize(first.measure(digits), (count, first.readings))
        np.testing.assert_array_equal(first(y), second(y))


@pytest.mark.parametrize("kernels", ["", _LAYERS])
def test_streams_warm_starts_and_counts_from_c(tmp_path, kernels):
    check_interface(compile_c("interface_checks", tmp_path), tmp_path, 2000, "cuda", kernels)
