"""ONNX graphs, run in ONNX Runtime against the float64 reference; and the export's own check."""

import dataclasses
import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from conformance import CASES, Case, check
from conformance_instructions import gather, mixture, product, resample, start, window

import pycsgan
from pycsgan.cli import main
from pycsgan.onnx import operations, translation
from pycsgan.runtime.program import Activation, Op

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FIXTURES = Path(__file__).parent / "fixtures" / "v1"
DOCUMENTED = (Path(__file__).parents[1] / "docs" / "onnx.md").read_text()


def with_table(inputs, table):
    return *gather(inputs, len(table), 1)[:4], lambda random: {"table": np.array(table)}


# What the translation treats apart, and the engine does not.
KINDS = {
    "slice": with_table(9, [3, 4, 5]),
    "pad": with_table(3, [-1, -1, 0, 1, 2, -1]),
    "shift": with_table(4, [2, 3, -1, -1]),
    "hole": with_table(4, [0, -1, 2, 3]),
    "nothing": with_table(4, [-1, -1]),
    "transpose": with_table(6, [0, 3, 1, 4, 2, 5]),
    "long-resample": resample((1, 300, 1), (1, 290, 1), (1, 2)),
    "negative-padding": window(Op.CONV, (7, 8, 2), 3, (2, 3), (1, 2), (-1, -2)),
    "negative-cropping": window(Op.CONV_TRANSPOSED, (7, 8, 2), 3, (2, 3), (1, 2), (-1, -2)),
}
OWN_CASES = [
    Case(name, lambda random, kind=kind: product(kind, random)) for name, kind in KINDS.items()
]
LOOPING = [
    case
    for case in CASES
    if case.name
    in ("adam", "nested_loops", "bad_frames", "latent-adam", "hybrid-sgd", "admm-tiled")
]


def runner(graph):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda y: session.run(["image", "residual", "status"], {"readings": y})


def kinds_of_node(graph):
    inner = (a.g for node in graph.node for a in node.attribute if a.name == "body")
    return {node.op_type for node in graph.node}.union(*map(kinds_of_node, inner))


def conform(case):
    model = translation.translate(case.program)
    onnx.checker.check_model(model, full_check=True)
    assert not [kind for kind in kinds_of_node(model.graph) if f"`{kind}`" not in DOCUMENTED]
    run = runner(model.SerializeToString())
    for count in (1, 9):
        check(case, *run(case.frames(count)))
    shapes = [output.shape for output in run(case.frames(0))]
    assert shapes == [(0, *case.program.shape), (0,), (0,)]
    return model


@pytest.mark.parametrize("case", CASES + OWN_CASES, ids=lambda case: case.name)
def test_a_graph_conforms(case):
    conform(case)


@pytest.mark.parametrize("case", LOOPING, ids=lambda case: case.name)
def test_a_graph_conforms_with_every_loop_kept(case, monkeypatch):
    monkeypatch.setattr(translation, "MOST_UNROLLED", 0)
    assert "Loop" in kinds_of_node(conform(case).graph)


def test_long_loops_do_not_grow_the_file():
    program = pycsgan.load(FIXTURES / "pgd.csgan").program

    def size(count):
        steps = [
            dataclasses.replace(step, count=count) if step.op == Op.REPEAT else step
            for step in program.instructions
        ]
        return translation.translate(dataclasses.replace(program, instructions=steps)).ByteSize()

    assert size(100) == size(100_000) < 50_000


@pytest.mark.parametrize("name", ["mnist-5", "npgd", "pgd", "admm"])
def test_the_command_writes_a_graph_that_decodes_as_the_engine_does(name, tmp_path, capsys):
    source = name if name == "mnist-5" else str(FIXTURES / f"{name}.csgan")
    path = str(tmp_path / "camera.ONNX")
    assert main(["export", source, "-o", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["difference"] < 1e-4
    decoder = pycsgan.load(source, threads=1)
    y = decoder.measure(np.random.default_rng(0).random((5, *decoder.shape)))
    images, residuals, statuses = runner(path)(y)
    expected = decoder.decode(y)
    np.testing.assert_allclose(images, expected.image, atol=1e-3)
    np.testing.assert_allclose(residuals, expected.residual, rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(statuses, expected.status, strict=True)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "message"),
    [
        (operations, "gate", lambda graph, f, alpha, value, output: value, "off by"),
        (translation, "MAX_READING", 0.0, "status 1 in place of"),
    ],
)
def test_a_wrong_graph_is_not_written(tmp_path, monkeypatch, owner, name, fault, message):
    path = tmp_path / "camera.onnx"
    path.write_bytes(b"old")
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(RuntimeError, match=f"disagrees with the engine.*{message}"):
        pycsgan.export_onnx(pycsgan.load(FIXTURES / "pgd.csgan", threads=1), path)
    assert path.read_bytes() == b"old"


def test_a_chaotic_solver_is_exported_unless_its_first_passes_are_wrong(tmp_path, monkeypatch):
    random, path = np.random.default_rng(0), tmp_path / "camera.onnx"
    builder = start(random, 64)
    x = builder.write(Op.MAP, builder.buffer(64), mixture(builder, random, 64))
    with builder.repeat(300):
        mixed = builder.compute(Op.DENSE, 64, x, weight=random.standard_normal((64, 64)) / 2)
        builder.write(Op.MAP, x, mixed, activation=Activation.TANH)
    decoder = pycsgan.Decoder.from_program(builder.finish(x), threads=1)
    assert pycsgan.export_onnx(decoder, path) > 0.1
    monkeypatch.setattr(operations, "dense", partial(wrong_way, operations.dense))
    with pytest.raises(RuntimeError, match="off by"):
        pycsgan.export_onnx(decoder, path)


def wrong_way(dense, graph, src, weight, transposed):
    return dense(graph, src, weight, transposed != (weight.size == src.size**2))


def test_a_decoder_too_large_for_onnx_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pycsgan.onnx.export.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="up to 2 GiB"):
        pycsgan.export_onnx(pycsgan.load("mnist-5"), tmp_path / "camera.onnx")


def test_the_command_names_what_is_wrong(tmp_path, monkeypatch, capsys):
    command = ["export", "mnist-5", "-o", str(tmp_path / "camera.onnx")]
    assert main([*command, "--magnify", "2"]) == 1
    assert "are for patterns" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(command) == 1
    assert "needs onnxruntime; run: pip install 'pycsgan[onnx]'" in capsys.readouterr().err
    assert not os.listdir(tmp_path)
