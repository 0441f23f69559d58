"""The torch operators, on each device that this machine has."""

import gc
import warnings

import numpy as np
import pytest
import torch
from small_decoders import READINGS, SHAPE, assert_decodes, randn, small_decoder
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import pycsgan
from pycsgan.runtime import capture
from pycsgan.runtime.engine import describe
from pycsgan.runtime.tensors import decode_dlpack
from pycsgan.torch_ops import decode, gradient_step, release_captures

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=_GPU)])
def device(request):
    return request.param


@pytest.fixture
def compile_whole(device):
    """Generating code for the CPU takes a compiler and many seconds, and adds nothing to check."""
    torch.compiler.reset()
    backend = "aot_eager" if device == "cpu" else "inductor"
    return lambda function: torch.compile(function, fullgraph=True, backend=backend)


def operands(frames=(3,), m=5, n=11, **options):
    return [randn(*shape, **options) for shape in ((*frames, n), (*frames, m), (m, n))]


def exact_step(x, y, A, step):
    x, y, A = (each.double() for each in (x, y, A))
    return x + step * torch.einsum("mn,...m->...n", A, y - torch.einsum("mn,...n->...m", A, x))


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("frames", [(), (0,), (1,), (3,), (2, 3), (1100,)])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (39, 784), (130, 2051), (0, 4)])
def test_step_matches_float64(device, frames, m, n):
    x, y, A = operands(frames, m, n, device=device)
    for step in (0.25, 2, torch.tensor(0.25), torch.tensor(0.25, device=device)):
        out = gradient_step(x, y, A, step)
        assert out.dtype == torch.float32
        assert_near(out, exact_step(x, y, A, step))


def test_step_reads_views(device):
    x, y, A = operands(device=device)
    negated = torch.complex(x, -x).conj().imag
    views = (negated, y[:1].expand_as(y), A.T.contiguous().T)
    assert_near(gradient_step(*views, 0.5), exact_step(x, *views[1:], 0.5))


@pytest.mark.parametrize("frames", [(), (2,), (2, 1)])
def test_step_passes_gradcheck(frames):
    inputs = operands(frames, 2, 3, dtype=torch.float64, requires_grad=True)
    for step in (0.3, torch.tensor(0.3, dtype=torch.float64, requires_grad=True)):
        assert torch.autograd.gradcheck(gradient_step, (*inputs, step), check_forward_ad=True)
        assert torch.autograd.gradgradcheck(gradient_step, (*inputs, step))


@pytest.mark.parametrize("wanted", [[0], [1], [2], [3], [0, 1, 2, 3]], ids=str)
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_step_gradients_match_float64(device, compile_whole, wanted, compiled):
    inputs = [*operands(device=device), torch.tensor(0.3, device=device)]
    leaves = [inputs[index].requires_grad_() for index in wanted]

    def loss(*inputs):
        return gradient_step(*inputs).square().sum()

    actual = torch.autograd.grad((compile_whole(loss) if compiled else loss)(*inputs), leaves)
    expected = torch.autograd.grad(exact_step(*inputs).square().sum(), leaves)
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair)


def test_step_works_under_torch_func(device):
    x, y, A = operands((), device=device)
    expected = torch.eye(len(x), device=device) - 0.5 * A.T @ A
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        assert_near(jacobian(gradient_step)(x, y, A, 0.5), expected)
    steps = torch.tensor([0.1, 0.2], device=device)
    swept = torch.vmap(lambda step: gradient_step(x, y, A, step))(steps)
    assert_near(swept, exact_step(x, y, A, steps[:, None]))


def test_step_keeps_float32_under_autocast(device):
    x, y, A = operands(device=device)
    x = x.bfloat16().requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        out = gradient_step(x, y, A, 0.5)
    assert_near(out, exact_step(x, y, A, 0.5))
    assert out.requires_grad


def test_a_tensor_step_is_never_taken_for_a_number():
    with pytest.raises(RuntimeError, match="step"):
        gradient_step.default(*operands(), torch.tensor(0.5, requires_grad=True))


@pytest.mark.parametrize(
    ("index", "spoil", "error", "words"),
    [
        (0, lambda x: x[:, 1:], ValueError, r"got \(3, 10\), \(3, 5\) and \(5, 11\)"),
        (1, lambda y: y[:1], ValueError, "same leading axes"),
        (1, lambda y: y[0, 0], ValueError, "must have shapes"),
        (2, lambda A: A.T, ValueError, r"\(11, 5\)"),
        (2, lambda A: A.double(), TypeError, "torch.float64"),
        (2, lambda A: A.to("meta"), ValueError, "one device"),
        (3, lambda _: torch.ones(3), ValueError, "no axes"),
        (3, lambda _: 1j, TypeError, "real"),
    ],
)
def test_step_names_what_does_not_fit(index, spoil, error, words):
    inputs = [*operands(), 0.5]
    inputs[index] = spoil(inputs[index])
    with pytest.raises(error, match=words):
        gradient_step(*inputs)


def test_opcheck(device):
    inputs = operands(device=device, requires_grad=True)
    step = torch.tensor(0.3, device=device, requires_grad=True)
    torch.library.opcheck(gradient_step.default, (*inputs, 0.3))
    torch.library.opcheck(gradient_step.tensor_step, (*inputs, step))
    decoder = small_decoder(device)
    torch.library.opcheck(decode.default, (randn(READINGS, device=device), decoder.handle))
    torch.library.opcheck(decode.default, (randn(3, READINGS, device=device), decoder.handle, True))


@pytest.mark.parametrize("frames", [(), (0,), (3,), (2, 3)])
def test_decode_operator_and_decoder_agree_with_the_reference(device, frames):
    decoder, y = small_decoder(device), randn(*frames, READINGS, device=device)
    result = decoder.decode(y, history=True)
    assert_decodes(result.image, y)
    fields = (result.image, result.residual, result.status, result.history)
    torch.testing.assert_close(decode(y, decoder.handle, True), fields, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int16])
def test_decoder_takes_any_real_type_and_strides(device, dtype):
    y = (3 * randn(READINGS, 4, device=device)).to(dtype).T
    out = torch.empty(4, *SHAPE, device=device)
    assert small_decoder(device)(y, out=out) is out
    assert_decodes(out, y)


def test_decoders_compile_whole(device, compile_whole):
    @compile_whole
    def pipeline(decoder, y, out):
        result = decoder.decode(2 * y, out=out, history=True)
        return decoder(y) + 1, result.ok, result.history[..., -1, :, :, :]

    decoders = [small_decoder(device, seed) for seed in (0, 1)]
    for seed, frames in ((0, 3), (0, 5), (0, 4), (1, 4)):
        y = randn(frames, READINGS, device=device)
        out = y.new_empty(frames, *SHAPE)
        shifted, ok, last = pipeline(decoders[seed], y, out)
        assert_decodes(shifted - 1, y, seed)
        assert_decodes(out, 2 * y, seed)
        assert_decodes(last, 2 * y, seed)
        assert torch.equal(ok, decoders[seed].decode(2 * y).ok)


def test_a_compiled_decoder_still_warns_of_bad_frames():
    decoder = small_decoder()
    compiled = torch.compile(lambda y: decoder(y), fullgraph=True, backend="aot_eager")
    with warnings.catch_warnings(action="error", category=pycsgan.FrameWarning):
        compiled(randn(2, READINGS))
    for function in (decoder, compiled):
        with pytest.warns(pycsgan.FrameWarning, match="2 with NaN"):
            function(torch.full((2, READINGS), torch.nan))


@pytest.mark.parametrize("tool", ["make_fx", "jit", "export", "vmap"])
def test_other_tracers_see_the_decode(device, tool):
    if tool == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no jit.trace")
    decoder = small_decoder(device)
    first, second = (randn(3, READINGS, seed=seed, device=device) for seed in (0, 1))

    class Module(torch.nn.Module):
        def forward(self, y):
            return decoder(y)

    traced = {
        "make_fx": lambda: make_fx(Module())(first),
        "jit": lambda: torch.jit.trace(Module(), first),
        "export": lambda: torch.export.export(Module(), (first,)).module(),
        "vmap": lambda: torch.vmap(Module()),
    }[tool]()
    assert_decodes(traced(second), second)


@pytest.mark.parametrize("through", ["decoder", "operator"])
def test_decoding_refuses_to_drop_a_gradient(device, compile_whole, through):
    decoder, y = small_decoder(device), randn(READINGS, device=device)
    leaf = y.clone().requires_grad_()

    def total(y):
        return (decoder(y) if through == "decoder" else decode(y, decoder.handle)[0]).sum()

    def forward_mode():
        with forward_ad.dual_level():
            total(forward_ad.make_dual(y, y))

    for attempt in (
        lambda: total(leaf),
        lambda: compile_whole(total)(leaf),
        lambda: torch.func.grad(total)(y),
        lambda: torch.func.jvp(total, (y,), (y,)),
        forward_mode,
    ):
        with pytest.raises(RuntimeError, match="decoding has none"):
            attempt()
    with torch.no_grad():
        assert total(leaf) == total(y)


def test_autograd_notices_that_out_was_overwritten():
    weight, out = torch.ones(SHAPE, requires_grad=True), torch.zeros(SHAPE)
    loss = (weight * out).sum()
    small_decoder()(randn(READINGS), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_handle_dies_with_its_decoder():
    handle = small_decoder().handle
    gc.collect()
    other = small_decoder()
    assert other.handle != handle
    with pytest.raises(ValueError, match="keep the decoder alive"):
        decode(randn(READINGS), handle)


def test_each_capture_keeps_a_context_to_itself(monkeypatch):
    decoder = small_decoder()
    engine = decoder._engine

    def context(capture_id, stream):
        monkeypatch.setattr(capture, "capture_id", lambda stream: capture_id)
        return capture.context_for_capture(engine, stream)

    assert context(None, stream=7) is None
    first = context(1, stream=7)
    assert context(1, stream=7) is first
    taken = {first, context(2, stream=7), context(2, stream=8)}
    assert len(taken) == 3
    assert engine.pool.acquire() not in taken
    release_captures(decoder)
    assert {engine.pool.acquire() for _ in range(3)} == taken


def test_dlpack_results_come_back_in_the_callers_library():
    y, out = randn(3, READINGS), np.empty((3, *SHAPE), np.float32)
    result = decode_dlpack(small_decoder()._engine, y.numpy(), out, True)
    assert result.image is out
    assert {type(result.residual), type(result.status), type(result.history)} == {np.ndarray}
    assert_decodes(torch.from_numpy(out), y)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_says_what_is_missing():
    missing = "built without CUDA" if describe("cuda")["built"] == "no" else "(?i)driver|GPU"
    with pytest.raises(RuntimeError, match=missing):
        small_decoder("cuda")
