import gzip
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

from pycsgan.files import images
from pycsgan.files.images import read_images

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (3, 5, 7), np.uint8)
COLOUR = RANDOM.integers(0, 256, (3, 5, 7, 3), np.uint8)


def idx_bytes(array, code=0x08):
    header = bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_colour_array_is_made_grey_for_a_grey_decoder(tmp_path):
    np.save(path := tmp_path / "scenes.npy", COLOUR)
    assert_same(read_images(path, shape=(5, 7)), read_images(path, grey=True))


def test_flat_images_are_not_resized_as_rows_of_pixels(tmp_path):
    np.save(path := tmp_path / "scenes.npy", GREY.reshape(3, 35))
    with pytest.raises(ValueError, match=r"flat images.*\(N, H, W\)"):
        read_images(path, size=(5, 7))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("array", "code"), [(GREY, 0x08), (GREY.astype(np.float32) / 7, 0x0D)])
def test_idx_is_told_by_content(tmp_path, pack, array, code):
    path = tmp_path / "digits"
    path.write_bytes(pack(idx_bytes(array, code)))
    assert_same(read_images(path), array)
    assert_same(read_images(path, limit=2, crop=3), array[:2, 1:4, 2:5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx_bytes(GREY)[:-1], "105 bytes, but holds 104"),
        (idx_bytes(GREY) + b"\0", "holds more"),
        (idx_bytes(GREY)[:9], "inside its IDX header"),
        (gzip.compress(idx_bytes(GREY))[:-9], "damaged gzip"),
        (gzip.compress(b"some text"), "not an IDX file"),
        (idx_bytes(GREY[0, 0]), "labels"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "over the limit"),
        (b"", "as a picture"),
    ],
    ids=["short", "long", "header", "gzip", "other", "labels", "huge", "empty"],
)
def test_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "digits").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_images(tmp_path / "digits")


def test_folder_and_zip_go_by_number_and_pass_over_strays(tmp_path):
    folder = tmp_path / "set"
    for name, image in zip(["a/2.PNG", "a/10.bmp", "b/1.tif"], COLOUR, strict=True):
        save(folder / name, image)
    for name in ["notes.txt", "Thumbs.db", "__MACOSX/a/._2.PNG", ".cache/3.png", "c.png/list"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("not a picture")
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for file in sorted(folder.rglob("*"), reverse=True):
            archive.write(file, file.relative_to(folder))
    assert_same(read_images(folder), COLOUR)
    assert_same(read_images(tmp_path / "set.zip"), COLOUR)
    assert_same(read_images(tmp_path / "set.zip", limit=1), COLOUR[:1])


def test_linked_folders_are_read_once(tmp_path):
    save(tmp_path / "elsewhere" / "1.png", GREY[1])
    save(tmp_path / "set" / "0.png", GREY[0])
    (tmp_path / "set" / "more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "set")
    assert_same(read_images(tmp_path / "set"), GREY[:2])


def test_palette_gives_colours_not_indices(tmp_path):
    picture = Image.fromarray(GREY[0] % 2)
    picture.putpalette([200, 0, 0, 0, 0, 90])
    picture.save(tmp_path / "a.png")
    assert_same(read_images(tmp_path)[0], np.uint8([[200, 0, 0], [0, 0, 90]])[GREY[0] % 2])


def test_transparent_pixels_are_white(tmp_path):
    drawing = np.zeros((2, 2, 4), np.uint8)
    drawing[0, 0, 3] = 255
    assert_same(read_images(save(tmp_path / "a.png", drawing)), np.uint8([[[0, 255], [255, 255]]]))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_kept_and_eight_are_widened(tmp_path, suffix):
    deep = GREY[0].astype(np.uint16) * 200 + 3
    save(tmp_path / f"1.{suffix}", deep)
    save(tmp_path / "2.png", GREY[1])
    assert_same(read_images(tmp_path), np.stack([deep, GREY[1].astype(np.uint16) * 257]))
    assert read_images(tmp_path, size=3).dtype == np.uint16


def test_grey_among_colour_is_repeated_or_colour_reduced(tmp_path):
    save(tmp_path / "1.png", GREY[0])
    save(tmp_path / "2.png", COLOUR[0])
    assert_same(read_images(tmp_path), np.stack([np.dstack([GREY[0]] * 3), COLOUR[0]]))
    luminance = COLOUR[0] @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(read_images(tmp_path, grey=True)[1], luminance, atol=0.51)


def test_each_page_of_a_float_tiff_is_an_image_in_its_own_units(tmp_path):
    pages = GREY.astype(np.float32) * 1e-3
    rest = [Image.fromarray(page) for page in pages[1:]]
    path = save(tmp_path / "stack.tif", pages[0], save_all=True, append_images=rest)
    assert_same(read_images(path), pages)
    save(tmp_path / "z.png", GREY[0])
    with pytest.raises(ValueError, match="no common scale"):
        read_images(tmp_path)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Shown a quarter turn clockwise.
    assert_same(read_images(save(tmp_path / "a.png", GREY[0], exif=exif))[0], np.rot90(GREY[0], -1))


def test_celeba_crop_keeps_exactly_the_centre(tmp_path):
    face = np.zeros((218, 178, 3), np.uint8)
    face[55:163, 35:143] = (10, 120, 250)
    path = save(tmp_path / "face.png", face)
    read = read_images(path, crop=images.CELEBA_CROP, size=images.CELEBA_SIZE)
    assert_same(read, np.broadcast_to(np.uint8([10, 120, 250]), (1, 64, 64, 3)))
    with pytest.raises(ValueError, match="218x178, smaller than the crop of 200x200"):
        read_images(path, crop=200)


def test_mixed_sizes_need_a_size_and_are_not_stretched(tmp_path):
    wide = np.zeros((8, 48), np.uint8)
    wide[:, 12:36] = 255
    save(tmp_path / "1.png", wide)
    save(tmp_path / "2.png", GREY[0])
    with pytest.raises(ValueError, match=r"2\.png is 5x7 but .*1\.png is 8x48"):
        read_images(tmp_path)
    assert_same(read_images(tmp_path, size=(4, 6))[0], np.full((4, 6), 255, np.uint8))


def test_damaged_missing_and_empty_are_named(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_images(tmp_path / "nothing")
    with pytest.raises(ValueError, match="holds no pictures"):
        read_images(tmp_path)
    path = save(tmp_path / "cut.png", COLOUR[0])
    path.write_bytes(path.read_bytes()[:80])
    with pytest.raises(ValueError, match=r"cannot read .*cut\.png"):
        read_images(tmp_path)
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    with pytest.raises(ValueError, match="as a zip"):
        read_images(tmp_path / "cut.zip")


def test_a_set_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_BYTES", 2 * GREY[0].size)
    for number, image in enumerate(GREY):
        save(tmp_path / f"{number}.png", image)
    assert len(read_images(tmp_path, limit=2)) == 2
    with pytest.raises(ValueError, match="smaller size or a limit"):
        read_images(tmp_path)


@pytest.mark.parametrize("option", [{"size": 0}, {"size": 2.5}, {"crop": (1, 2, 3)}, {"limit": 0}])
def test_bad_options_are_named(tmp_path, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        read_images(tmp_path, **option)
