"""From file to file: every output form, flagged frames, and what must survive a failure."""

import tracemalloc
from importlib import resources
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

import pycsgan
from pycsgan import Status
from pycsgan.files import (
    decode_file,
    export_patterns,
    measure_to_file,
    outputs,
    read_images,
    read_matrix,
    read_measurements,
    write_images,
    writers,
)

DECODER = pycsgan.load("mnist-5", threads=1)
DIGITS = np.load(resources.files("pycsgan") / "data" / "mnist-digits.npy")[:6]
Y = DECODER.measure(DIGITS)
IMAGES = DECODER(Y)
PAIRS = DECODER.with_detector(pycsgan.Detector("interleaved", dark=100, gain=800, photon=1))


@pytest.fixture(autouse=True)
def small_pieces_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(outputs, "PIECE_VALUES", 4 * 784)
    np.save("y.npy", Y)


def from_hdf5(name):
    with h5py.File(name) as file:
        return file["images"][()]


def close(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("frames", [(), (0,), (6,), (2, 3)])
@pytest.mark.parametrize(
    ("name", "read"),
    [("x.npy", np.load), ("x.npz", lambda n: np.load(n)["images"]), ("x.h5", from_hdf5)],
)
def test_arrays_keep_the_recording_s_axes(frames, name, read):
    count = int(np.prod(frames))
    np.save("y.npy", Y[:count].reshape(*frames, 39))
    done = decode_file(DECODER, "y.npy", name)
    close(read(name), IMAGES[:count].reshape(*frames, 28, 28))
    assert (done.frames, done.shape, done.ok) == (count, (*frames, 28, 28), True)


@pytest.mark.parametrize(
    ("name", "read", "tolerance"),
    [
        ("x.mat", lambda name: np.moveaxis(scipy.io.loadmat(name)["images"], -1, 0), 1e-4),
        ("x.csv", lambda name: np.loadtxt(name, delimiter=",").reshape(-1, 28, 28), 1e-4),
        ("x.bin", lambda name: np.fromfile(name, "<f4").reshape(-1, 28, 28), 1e-4),
        ("x.tif", read_images, 1e-4),
        ("x/", lambda name: read_images(name) / 255, 0.51 / 255),
    ],
)
def test_other_forms_hold_the_same_images(name, read, tolerance):
    decode_file(DECODER, "y.npy", name)
    close(read(name), IMAGES.clip(0, 1) if name == "x/" else IMAGES, tolerance)


def test_pictures_are_upright_in_colour_and_in_any_units():
    colour = np.random.default_rng(0).random((4, 3, 5, 7)).astype(np.float32)
    assert write_images("sheet.png", colour) == (0, 1)
    sheet = np.asarray(Image.open("sheet.png")) / 255
    close(sheet[7:, 9:], np.moveaxis(colour[3], 0, -1), 0.51 / 255)
    black, white = write_images("faint.png", 0.002 * colour[:1, 0])
    assert (black, white) == (0, pytest.approx(0.002 * colour[0, 0].max()))
    close(read_images("faint.png") / 255 * white, 0.002 * colour[:1, 0], white / 500)
    with pytest.raises(ValueError, match="name a folder or an array file"):
        write_images("many.png", np.zeros((1001, 2, 2)))


def test_flagged_frames_are_counted_listed_and_named(tmp_path):
    y = Y.copy()
    y[1, 3], y[5] = np.nan, 1000 * y[5]
    np.save("y.npy", y)
    done = decode_file(DECODER, "y.npy", "x", status="status.csv")
    assert (done.ok, done.first_flagged) == (False, [1, 5])
    assert done.flagged == {"invalid_input": 1, "unusual": 1}
    names = sorted(path.name for path in (tmp_path / "x").iterdir())
    assert names[:2] == ["0000.png", "0001-invalid_input.png"]
    assert names[2:] == ["0002.png", "0003.png", "0004.png", "0005-unusual.png"]
    assert not read_images("x")[1].any()
    rows = [line.split(",") for line in (tmp_path / "status.csv").read_text().splitlines()]
    assert [row[:2] for row in rows[::6]] == [["frame", "status"], ["5", "unusual"]]
    decode_file(DECODER, "y.npy", "x.npz")
    statuses = np.load("x.npz")["status"][[0, 1, 5]].tolist()
    assert statuses == [Status.OK, Status.INVALID_INPUT, Status.UNUSUAL]


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5", "x.mat", "x.csv", "x.png", "x/"])
def test_an_interrupted_decode_leaves_everything_as_it_was(tmp_path, monkeypatch, name):
    for old in ("status.csv", name)[: 1 + (name != "x/")]:
        (tmp_path / old).write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    results = iter([DECODER.decode(Y[:4])])

    def decode(self, y):
        for result in results:
            return result
        raise KeyboardInterrupt

    monkeypatch.setattr(pycsgan.Decoder, "decode", decode)
    with pytest.raises(KeyboardInterrupt):
        decode_file(DECODER, "y.npy", name, status="status.csv")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_no_input_and_no_full_folder_is_written_over(tmp_path, monkeypatch):
    np.savez("scan.npz", y=Y)
    (tmp_path / "link.npy").symlink_to("y.npy")
    for source, output in [("y.npy", "./y.npy"), ("y.npy", "link.npy"), ("scan.npz:y", "scan.npz")]:
        with pytest.raises(ValueError, match="would destroy the input"):
            decode_file(DECODER, source, output)
    with pytest.raises(ValueError, match="same name"):
        decode_file(DECODER, "y.npy", "x.csv", status="x.csv")
    with pytest.raises(FileExistsError, match="new or empty folder"):
        decode_file(DECODER, "y.npy", tmp_path)
    with pytest.raises(ValueError, match=r"must end in \.npy"):
        decode_file(DECODER, "y.npy", "x.xlsx")
    monkeypatch.setattr(writers, "MAX_MAT_BYTES", 1000)
    with pytest.raises(ValueError, match=r"Write \.h5 instead"):
        decode_file(DECODER, "y.npy", "x.mat")
    np.testing.assert_array_equal(np.load("y.npy"), Y)


@pytest.mark.parametrize("source", ["y.npz", "y.csv"])
def test_memory_does_not_grow_with_the_recording(monkeypatch, source):
    def decode(y):
        status = np.zeros(len(y), np.int32)
        return pycsgan.Result(np.zeros((len(y), 8), np.float32), status, status)

    decoder, peaks = SimpleNamespace(readings=39, shape=(8,), threads=1, decode=decode), []
    monkeypatch.setattr("pycsgan.files.tables._SAMPLE_LINES", 12)
    for frames in (240, 240, 2400):
        np.savez("y.npz", y=np.resize(Y, (frames, 39)).astype(float))
        np.savetxt("y.csv", np.resize(Y, (frames, 39)), "%.2f", ",")
        tracemalloc.start()
        decode_file(decoder, source, "x.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 0.2 * 2400 * 39 * 8


@pytest.mark.parametrize("name", ["y.npy", "y.npz", "y.mat", "y.h5", "y.csv", "y.tsv"])
def test_measurements_read_back_as_they_were_written(name):
    measure_to_file(DECODER, DIGITS, name)
    close(read_measurements(name, 39), Y)


def test_simulated_noise_and_counts():
    measure_to_file(DECODER, DIGITS, "y.npy", snr_db=20)
    assert np.linalg.norm(np.load("y.npy") - Y) / np.linalg.norm(Y) == pytest.approx(0.1, rel=0.15)
    clean = PAIRS.measure(DIGITS)
    for asked, saved in [("uint16", "<u2"), (">i4", ">i4")]:
        measure_to_file(PAIRS, DIGITS, "y.bin", dtype=asked, noise=False)
        np.testing.assert_array_equal(np.fromfile("y.bin", saved), np.rint(clean).ravel())
    measure_to_file(PAIRS, DIGITS, "y.npy")
    assert np.mean((np.load("y.npy") - clean) ** 2 / (clean - 100)) == pytest.approx(1, rel=0.2)
    with pytest.raises(ValueError, match="do not fit in uint8"):
        measure_to_file(PAIRS, DIGITS, "y.bin", dtype="uint8")


def test_exported_patterns_give_the_decoder_s_readings():
    expected = PAIRS.measure(DIGITS)
    for name in ("p.npy", "p.mat", "p.tif", "p/"):
        _, white = export_patterns(PAIRS, name) or (0, 1)
        shown = white * read_matrix(name, (28, 28))
        counts = 100 + 800.0 * DIGITS.reshape(6, -1) / 255 @ shown.T
        np.testing.assert_allclose(counts, expected, rtol=0.02 if name == "p/" else 1e-5)
    export_patterns(PAIRS, "large.npy", magnify=3)
    np.testing.assert_array_equal(np.load("large.npy"), np.kron(PAIRS.patterns, np.ones((3, 3))))
    with pytest.raises(ValueError, match="mirrors cannot show"):
        export_patterns(DECODER, "signed/")
