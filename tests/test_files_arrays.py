"""Matrices, measurements and images in .npy, .npz, .mat, HDF5 and raw binary files."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from PIL import Image

from pycsgan import Detector, operators
from pycsgan.files import (
    open_measurements,
    read_blockwise,
    read_dark,
    read_hadamard,
    read_images,
    read_matrix,
    read_measurements,
    stored,
)

RANDOM = np.random.default_rng(0)
M, SHAPE = 6, (5, 7)
Y = RANDOM.standard_normal((4, M))
PATTERNS = RANDOM.integers(-1, 2, (M, *SHAPE)).astype(np.int8)
A = PATTERNS.reshape(M, -1)
IMAGES = RANDOM.integers(0, 256, (9, *SHAPE), np.uint8)
FORMS = ["npy", "npz", "mat", "v73.mat", "h5"]
CLASSES = {"float64": "double", "complex128": "double", "float32": "single", "bool": "logical"}


def save_v73(path, arrays):
    """As MATLAB does: a text header, reversed axes, and a class on each variable."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            value = np.atleast_2d(value)
            kind = CLASSES.get(value.dtype.name, value.dtype.name)
            if value.dtype.kind == "c":
                value = np.rec.fromarrays([value.real, value.imag], names="real,imag")
            value = value.astype("u1") if kind == "logical" else value
            file.create_dataset(name, data=value.T).attrs["MATLAB_class"] = np.bytes_(kind)
        note = file.create_dataset("note", data=np.uint16([[104], [105]]))
        note.attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.fixture
def save(tmp_path):
    def save(form, **arrays):
        path = tmp_path / f"data.{form}"
        if form == "npy":
            np.save(path, *arrays.values())
        elif form == "npz":
            np.savez_compressed(path, note="text", **arrays)
        elif form == "mat":
            scipy.io.savemat(path, {"note": "text", **arrays}, do_compression=True)
        elif form == "h5":
            with h5py.File(path, "w") as file:
                file.update({"note": "text", **{f"run/{k}": v for k, v in arrays.items()}})
        else:
            save_v73(path, arrays)
        return path

    return save


def same(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (Y, Y),
        (Y.T, Y),
        (Y.T.copy(), Y),
        (Y[:1].T, Y[0]),
        (Y.reshape(-1, 1), Y),
        (Y.reshape(2, 2, M), Y.reshape(2, 2, M)),
        (Y.T.reshape(M, 2, 2), Y.reshape(2, 2, M)),
    ],
    ids=["rows", "fortran", "columns", "column", "stream", "grid", "spectra"],
)
def test_frames_are_found_however_they_lie(save, form, saved, expected):
    with open_measurements(save(form, anything=saved), M) as recording:
        same(recording.read(), expected)
        for most in (1, 3):
            pieces = list(recording.pieces(most))
            assert max(map(len, pieces)) <= most
            same(np.concatenate(pieces), expected.reshape(-1, M))


@pytest.mark.parametrize("form", FORMS)
def test_counts_keep_their_type_and_complex_numbers_are_refused(save, form):
    counts = np.int32(2**30) + np.arange(2 * M, dtype=np.int32).reshape(2, M)
    np.testing.assert_array_equal(read_measurements(save(form, y=counts), M), counts, strict=True)
    with pytest.raises(TypeError, match="must be real"):
        read_measurements(save(form, y=Y * 1j), M)


def test_a_square_recording_needs_its_frame_axis(save):
    square = RANDOM.standard_normal((M, M))
    path = save("mat", y=square)
    with pytest.raises(ValueError, match=r"rows or columns; give --frame-axis"):
        read_measurements(path, M)
    same(read_measurements(path, M, frame_axis="first"), square)
    same(read_measurements(path, M, frame_axis="last", limit=2), square.T[:2])


@pytest.mark.parametrize("shape", [(M - 1,), (1,), (), (3, M - 1), (2, 2 * M)])
def test_a_wrong_length_gives_expected_and_actual(save, shape):
    with pytest.raises(ValueError, match=r"has shape \(.*\), but a frame has 6 readings"):
        read_measurements(save("npy", y=np.ones(shape)), M)


@pytest.mark.parametrize("form", FORMS[1:])
def test_variables_are_chosen_by_name_and_never_by_guess(save, form):
    path = save(form, Phi=A, y=Y, H=5, W=7)
    same(read_measurements(path, M), Y)
    same(read_matrix(path, SHAPE, order="C"), A)
    path = save(form, first=Y, second=2 * Y)
    with pytest.raises(ValueError, match=r"several arrays: .*first \(4, 6\).*Name one, as in"):
        read_measurements(path, M)
    same(read_measurements(f"{path}:{'/run/' * (form == 'h5')}second", M), 2 * Y)
    with pytest.raises(ValueError, match="no array of numbers called 'note'; it has"):
        read_measurements(f"{path}:note", M)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.int8, np.int16, bool])
def test_a_stack_of_patterns_needs_no_order(save, form, dtype):
    for stack in (PATTERNS, np.moveaxis(PATTERNS, 0, -1)):
        same(read_matrix(save(form, patterns=stack.astype(dtype)), SHAPE), A.astype(dtype))


@pytest.mark.parametrize("form", ["mat", "v73.mat"])
def test_a_matlab_matrix_needs_its_order(save, form):
    columnwise = PATTERNS.reshape(M, -1, order="F")
    path = save(form, A=columnwise)
    with pytest.raises(ValueError, match=r"order of its pixels.*--order F"):
        read_matrix(path, SHAPE)
    same(read_matrix(path, SHAPE, order="F"), A)
    same(read_matrix(path, (35,)), columnwise)  # A signal has only one order.
    cube = RANDOM.standard_normal((4, 4, 4))
    same(read_matrix(save(form, A=cube), (4, 4)), np.moveaxis(cube, -1, 0).reshape(4, 16))
    with pytest.raises(ValueError, match=r"\(m, 35\).*got \(35, 6\).*transposed"):
        read_matrix(save(form, A=A.T), SHAPE)


def test_sparse_matrices_and_struct_fields(save):
    sparse = scipy.sparse.csc_array(A.astype(float))
    path = save("mat", rig={"A": sparse, "scan": {"y": Y}, "name": "bench"})
    same(read_matrix(path, SHAPE, order="C"), A)
    same(read_measurements(f"{path}:rig.scan.y", M), Y)
    path = save("v73.mat")
    with h5py.File(path, "a") as file:
        group = file.create_group("rig/A")
        group.update({"data": sparse.data, "ir": sparse.indices, "jc": sparse.indptr})
        group.attrs.update({"MATLAB_class": np.bytes_("double"), "MATLAB_sparse": M})
    same(read_matrix(f"{path}:rig.A", SHAPE, order="C"), A)


def test_doubles_that_matlab_stored_as_bytes_are_still_doubles(tmp_path):
    path = tmp_path / "scenes.mat"
    scipy.io.savemat(path, {"x": IMAGES % 2})
    content = bytearray(path.read_bytes())
    assert content[144] == 9  # The array's class, uint8; 6 is double.
    content[144] = 6
    path.write_bytes(content)
    images = read_images(path, frame_axis="first")
    np.testing.assert_array_equal(images, (IMAGES % 2).astype(float), strict=True)


def test_a_matrix_from_a_table_or_from_pictures(tmp_path):
    np.savetxt(tmp_path / "A.csv", A, "%d", ",")
    with pytest.raises(ValueError, match="--order"):
        read_matrix(tmp_path / "A.csv", SHAPE)
    same(read_matrix(tmp_path / "A.csv", SHAPE, order="C"), A)
    for index, pattern in enumerate(PATTERNS):
        Image.fromarray(pattern > 0).save(tmp_path / f"{index}.bmp")
    same(read_matrix(tmp_path, SHAPE), A > 0)


def test_a_matrix_s_decimal_mark_can_be_stated(tmp_path):
    (path := tmp_path / "A.csv").write_text("1,250;2,500;-1,125\n3,500;1,000;1,750\n")
    with pytest.raises(ValueError, match="--decimal"):
        read_matrix(path, (3,))
    assert read_matrix(path, (3,), decimal="comma")[0].tolist() == [1.25, 2.5, -1.125]


@pytest.mark.parametrize("block", [(2, 4), (2, 4, 3)], ids=["each channel", "all channels"])
def test_a_block_s_matrix_measures_channels_apart_or_together(save, block):
    patterns, image = RANDOM.standard_normal((5, *block)), RANDOM.random((4, 4, 3))
    terms = "khw,bhwc->bck" if len(block) == 2 else "khwc,bhwc->bk"
    expected = np.einsum(terms, patterns, image.reshape(2, 2, 4, 3))
    for form, saved, order in [
        ("npy", patterns.reshape(5, -1), None),
        ("mat", patterns.reshape(5, -1, order="F"), "F"),
        ("mat", np.moveaxis(patterns, 0, -1), None),
    ]:
        sensor = read_blockwise(save(form, A=saved), image.shape, (2, 4), order=order)
        np.testing.assert_allclose(
            np.sort(sensor.toarray() @ image.ravel()), np.sort(expected, None)
        )
    with pytest.raises(ValueError, match="--order F"):
        read_blockwise(save("mat", A=patterns.reshape(5, -1)), image.shape, (2, 4))


def test_a_list_of_hadamard_rows_must_say_where_it_starts(tmp_path):
    np.savetxt(path := tmp_path / "rows.txt", [1, 4, 2], "%d")
    with pytest.raises(ValueError, match="--first-row 0 or 1"):
        read_hadamard(path, (2, 4))
    with pytest.raises(ValueError, match="--order F"):
        read_hadamard(path, (2, 4), first_row=1)
    found = read_hadamard(path, (2, 4), 2, first_row=1, order="F")
    same(found.toarray(), operators.hadamard((2, 4), ordering=[0, 3], order="F").toarray())


def test_dark_frames_are_averaged(save):
    frames = RANDOM.integers(60000, 65536, (5, 2 * M)).astype(np.uint16)
    detector = read_dark(save("npy", y=frames), Detector("runs", gain=800), A.astype(float))
    np.testing.assert_allclose(detector.dark, frames.mean(0))
    assert detector.gain == 800


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_or_foreign_file_is_named(save, form):
    path = save(form, y=Y)
    content = path.read_bytes()
    for spoiled in (content[:-20], content[:50], b"", b"1,2,3\n" * 50):
        path.write_bytes(spoiled)
        with pytest.raises(ValueError, match=rf"data\.{form}"):
            read_measurements(path, M)


def test_objects_are_never_unpickled_and_appended_arrays_never_dropped(tmp_path):
    path = tmp_path / "y.npy"
    np.save(path, np.array([{"y": Y}]))
    with pytest.raises(ValueError, match="holds object, not numbers"):
        read_measurements(path, M)
    with path.open("wb") as file:
        np.save(file, Y)
        np.save(file, Y)
    with pytest.raises(ValueError, match="save one array to a file"):
        read_measurements(path, M)


def test_only_reading_whole_is_limited(save, monkeypatch):
    monkeypatch.setattr(stored, "MAX_BYTES", Y.nbytes - 1)
    with open_measurements(save("h5", y=Y), M) as recording:
        same(np.concatenate(list(recording.pieces(3))), Y)
        with pytest.raises(ValueError, match="over the limit"):
            recording.read()


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        (">i2", {"dtype": "int16", "byte_order": "big"}),
        ("<u2", {"dtype": "<u2"}),
        (">f8", {"dtype": np.dtype(">f8")}),
        ("u1", {"dtype": "uint8"}),
    ],
)
def test_raw_binary(tmp_path, saved, options):
    counts = RANDOM.integers(0, 256, (4, M)).astype(saved)
    (tmp_path / "y.dat").write_bytes(b"head" + counts.tobytes())
    same(read_measurements(tmp_path / "y.dat", M, skip=4, **options), counts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give the type of a reading with --dtype"),
        ({"dtype": "int16"}, "byte order.*LabVIEW"),
        ({"dtype": "<i2", "byte_order": "big"}, "byte order"),
        ({"dtype": "float"}, "with its size"),
        ({"dtype": "short int"}, "with its size"),
        ({"dtype": ">i4"}, "not a whole number of int32"),
        ({"dtype": ">i2"}, "2 frame.* and 1 over.*--limit 2"),
        ({"dtype": ">i2", "decimal": "comma"}, "--decimal .* does not apply"),
    ],
)
def test_raw_binary_is_never_guessed(tmp_path, options, message):
    counts = np.arange(2 * M + 1, dtype=">i2")
    counts.tofile(tmp_path / "y.bin")
    with pytest.raises(ValueError, match=message):
        read_measurements(tmp_path / "y.bin", M, **options)
    same(read_measurements(tmp_path / "y.bin", M, dtype=">i2", limit=2), counts[:-1].reshape(2, M))


@pytest.mark.parametrize("form", FORMS)
def test_images_in_arrays(save, form):
    square, matlab = IMAGES[:, :, :5], form.endswith("mat")
    same(read_images(save(form, x=square), limit=3), square[:3])
    for images in (IMAGES, np.moveaxis(IMAGES, 0, -1)):
        same(read_images(save(form, x=images), shape=SHAPE), IMAGES)
    same(read_images(save(form, x=IMAGES[0]), shape=SHAPE), IMAGES[:1])
    path = save(form, x=np.moveaxis(square if matlab else IMAGES, 0, -1))
    same(read_images(path, frame_axis=None if matlab else "last"), square if matlab else IMAGES)
    with pytest.raises(ValueError, match=r"may hold \d or 9 images.*--frame-axis"):
        read_images(save(form, x=np.moveaxis(IMAGES if matlab else square, 0, -1)))


def test_arrays_are_cropped_and_given_a_decoder_s_layout(save):
    same(read_images(save("npy", x=IMAGES / 256), crop=3), IMAGES[:, 1:4, 2:5] / 256)
    colour = RANDOM.integers(0, 256, (2, *SHAPE, 3), np.uint8)
    same(read_images(save("npy", x=colour), shape=(3, *SHAPE)), np.moveaxis(colour, -1, 1))
    same(read_images(save("npy", x=IMAGES), shape=(3, *SHAPE)), np.stack([IMAGES] * 3, 1))
    with pytest.raises(ValueError, match=r"shape \(5, 7\), but shape \(4, 4\).*--size 4x4"):
        read_images(save("npy", x=IMAGES), shape=(4, 4))
    with pytest.raises(ValueError, match=r"3 channels, but shape \(4, 5, 7\) has 4"):
        read_images(save("npy", x=colour), shape=(4, *SHAPE))
    with pytest.raises(ValueError, match="does not show its pixel order"):
        read_images(save("npy", x=IMAGES.reshape(9, -1)), shape=SHAPE)
