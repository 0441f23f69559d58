"""Scores, the report's page, and naming the faults of a set-up."""

import dataclasses
import json
import re
from html.parser import HTMLParser
from importlib import resources

import numpy as np
import pytest

import pycsgan
from pycsgan import Detector, admm, metrics, operators
from pycsgan.evaluation import benchmark, compare, diagnose, evaluate

DECODER = pycsgan.load("mnist-5", threads=1)
DIGITS = np.load(resources.files("pycsgan") / "data" / "mnist-digits.npy")
Y = metrics.add_noise(DECODER.measure(DIGITS[:8]), 30, seed=0).astype(float)


@pytest.mark.parametrize(
    ("frames", "faults", "sizes"),
    [
        (Y, (), {}),
        (Y[2], (), {}),
        (-Y, ("sign",), {"gain": -1}),
        (Y + 5, ("offset",), {"offset": 5}),
        (1000 * Y, ("gain",), {"gain": 1000}),
        (Y / 50, ("gain",), {"gain": 0.02}),
        (3 * Y + 100, ("gain", "offset"), {"gain": 3, "offset": 100}),
        (7 - 4 * Y, ("sign", "gain", "offset"), {"gain": -4, "offset": 7}),
        (np.roll(Y, 1), ("slip",), {"slip": 1}),
        (np.roll(Y, -11), ("slip",), {"slip": -11}),
        (np.r_[40, Y[0, :-1]], ("slip",), {"slip": 1}),
        (np.c_[np.delete(Y, 15, 1), Y[:, 0]], ("slip",), {"slip": -1}),
        (Y[:, ::-1], ("unexplained",), {}),
        (operators.gaussian(39, (28, 28), seed=5).measure(DIGITS), ("unexplained",), {}),
        (metrics.add_noise(Y, -5, seed=0), ("unexplained",), {}),
        (np.zeros((3, 39)), ("blank",), {}),
        (np.where(np.eye(8, 39, -7), np.nan, Y), ("invalid",), {}),
    ],
)
def test_a_fault_is_named_with_its_size(frames, faults, sizes):
    diagnosis = diagnose(DECODER, frames)
    assert diagnosis.faults == faults
    assert {name: getattr(diagnosis, name) for name in sizes} == pytest.approx(sizes, rel=0.15)


def test_a_slip_part_of_the_way_through_is_placed():
    stream = np.delete(np.tile(Y, (3, 1)), 10 * 39 - 1)[: 23 * 39]
    diagnosis = diagnose(DECODER, stream.reshape(-1, 39))
    assert (diagnosis.faults, diagnosis.slip) == (("slip",), -1)
    assert "starts at frame 10" in diagnosis.advice


@pytest.mark.parametrize("scheme", ["interleaved", "runs"])
@pytest.mark.parametrize("light", ["known", "unknown"])
def test_faults_in_raw_pairs(scheme, light):
    detector = Detector(scheme, dark=100, gain=800, saturation=60000, photon=1, light=light)
    decoder = DECODER.with_detector(detector, images=DIGITS)
    counts = decoder.measure(DIGITS[:6], seed=0).astype(np.uint16)
    pairs = counts.reshape(6, -1, 2, 1 if scheme == "interleaved" else 39)
    assert diagnose(decoder, counts + 500).ok  # A pair's difference cancels an offset.
    assert diagnose(decoder, pairs[:, :, ::-1].reshape(6, -1)).faults == ("sign",)
    assert diagnose(decoder, np.roll(counts, 1)).faults == ("slip",)
    assert diagnose(decoder, decoder.measure(DIGITS, light=100)).faults == ("saturation",)
    assert diagnose(decoder, 5 * counts).faults == ("gain",) * (light == "known")


def test_one_saturated_frame_is_not_called_well():
    decoder = DECODER.with_detector(Detector(saturation=Y.max()))
    diagnosis = diagnose(decoder, Y)
    assert (diagnosis.flagged, diagnosis.faults) == (1, ("saturation",))


@pytest.mark.parametrize(
    ("settings", "frames"), [({"saturation": 50}, -Y), ({"dark": np.zeros(39)}, 3 * Y + 100)]
)
def test_no_settings_are_advised_that_would_not_mend_the_images(settings, frames):
    advice = diagnose(DECODER.with_detector(Detector(**settings)), frames).advice
    assert advice.endswith("Mend the set-up.")


@pytest.mark.parametrize("light", ["known", "unknown"])
def test_the_advised_settings_mend_the_images(light):
    decoder = DECODER.with_detector(Detector(dark=50, gain=10, light=light), images=DIGITS)
    frames = 400 + 30 * Y
    advised = dict(re.findall(r"--(\w+)=(\S+)", diagnose(decoder, frames).advice))
    detector = dataclasses.replace(decoder.detector, **{k: float(v) for k, v in advised.items()})
    assert (
        metrics.mse(DIGITS[:8], decoder.with_detector(detector).decode(frames).image).mean() < 0.015
    )


@pytest.fixture(scope="module")
def evaluation():
    return evaluate(DECODER, DIGITS, -Y, count=6, snrs_db=[0, 10], seconds=0.01)


def test_scores_are_those_of_an_independent_computation(evaluation):
    quality, truth = evaluation.quality, DIGITS[::2] / 255
    A = DECODER.matrix.astype(float)
    y = truth.reshape(6, -1) @ A.T
    errors = {
        "decoder": np.square(DECODER(y) - truth).mean((1, 2)),
        "pseudo-inverse": np.square(y @ np.linalg.pinv(A).T - truth.reshape(6, -1)).mean(1),
    }
    for name, mse in errors.items():
        assert quality.scores[name].mse == pytest.approx(mse.mean(), rel=1e-3)
        assert quality.scores[name].psnr == pytest.approx(np.mean(-10 * np.log10(mse)), rel=1e-3)
    assert quality.worst == (2 * np.argsort(-errors["decoder"])).tolist()
    decoder, linear, wavelet, inverse = (score.mse for score in quality.scores.values())
    assert decoder < linear < wavelet < inverse
    # One hard digit decides the mean error of six, and noise may help it by chance.
    psnr = [each["decoder"].psnr for each in (quality.scores, quality.sweep[10], quality.sweep[0])]
    assert psnr[0] > psnr[1] > psnr[2]


def test_the_page_stands_alone_and_keeps_text_as_text(evaluation, tmp_path):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

    tags, links = [], []
    evaluation.save(tmp_path / "report.html", title="<script>alert(1)</script>")
    page = (tmp_path / "report.html").read_text()
    Page().feed(page)
    assert "script" not in tags
    assert tags.count("polyline") == 4
    assert len(links) == 5 * 6 + 2 * 8
    assert all(link.startswith("data:image/png;base64,") for link in links)
    assert "a swapped sign" in page
    assert f"{evaluation.quality.scores['decoder'].psnr:.1f} dB" in page
    assert json.loads(json.dumps(evaluation.as_dict()))["diagnosis"]["faults"] == ["sign"]


def test_signals_in_other_units_and_a_decoder_with_no_linear_estimate(tmp_path):
    # Sparse in wavelets, so the wavelet baseline must all but recover them.
    time = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    signals = 500 * np.sin(time + np.arange(4)[:, None])
    decoder = admm.compile(admm.Wavelet(), operators.gaussian(64, (128,)), iterations=2, threads=1)
    evaluation = evaluate(decoder, signals, snrs_db=[], seconds=0.01)
    scores = evaluation.quality.scores
    assert evaluation.quality.peak == pytest.approx(1000, rel=1e-3)
    assert list(scores) == ["decoder", "ℓ1-wavelet", "pseudo-inverse"]
    assert scores["ℓ1-wavelet"].psnr > 40 > 15 > scores["pseudo-inverse"].psnr
    evaluation.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<polyline") == 4 * 4
    with pytest.raises(ValueError, match="only a decoder from fit"):
        diagnose(decoder, decoder.measure(signals))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate(DECODER), "give images"),
        (lambda: compare(DECODER, DIGITS, peak=255), "pass peak=1"),
        (lambda: compare(DECODER, DIGITS[:, :20]), r"must have shape \(28, 28\)"),
        (lambda: compare(DECODER, DIGITS * np.nan), "must be finite"),
        (lambda: diagnose(DECODER, Y[:, 1:]), r"got \(8, 38\)"),
        (lambda: diagnose(DECODER, Y[:0]), "no frames"),
        (lambda: benchmark(DECODER, seconds=np.nan), "seconds must be"),
        (lambda: benchmark(DECODER, batch=10**9), "batch must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_misspelt_option_is_refused_even_where_it_would_not_be_used():
    with pytest.raises(TypeError, match="snr_db"):
        evaluate(DECODER, frames=Y, snr_db=[10])
