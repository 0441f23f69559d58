"""Sets of images: arrays, IDX files, single pictures, and folders or zips of pictures."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pycsgan.files.containers import open_container
from pycsgan.files.idx import is_idx, read_idx
from pycsgan.files.image_arrays import USUAL_NAMES, images_in
from pycsgan.files.messages import check_frame_axis, check_least, setting
from pycsgan.files.names import Source, is_container, split_source
from pycsgan.files.picture_readers import PICTURE_SUFFIXES, Pictures, pictures_in
from pycsgan.files.pictures import channels_last
from pycsgan.files.stored import MAX_BYTES
from pycsgan.operators.grid import Grid

CELEBA_CROP = 108
CELEBA_SIZE = 64


def read_images(
    path: Source,
    *,
    size: int | tuple[int, int] | None = None,
    crop: int | tuple[int, int] | None = None,
    grey: bool = False,
    limit: int | None = None,
    frame_axis: str | None = None,
    shape: Sequence[int] | None = None,
) -> NDArray[Any]:
    """Read images as one (N, H, W) array, or (N, H, W, 3) if any of them is in colour.

    Pixels keep the files' type: uint8, uint16 or float32. Folders and zips are read at every
    depth, in name order with numbers by value (2.png before 10.png); hidden files and files that
    are not pictures are passed over. Each page of a TIFF is an image. EXIF rotation is applied,
    and transparent pixels become white. An array keeps its type and the layout of its images.

    Args:
        path: A picture; a folder or zip of pictures; an IDX file, plain or gzipped; or a .npy,
            .npz, .mat or HDF5 file, in which "scenes.mat:x" names a variable.
        size: Resize to this side or (height, width), trimming the edges so as not to stretch.
            Needed when the pictures differ in size.
        crop: Before that, keep only this much of the centre. For aligned CelebA, use
            ``crop=CELEBA_CROP, size=CELEBA_SIZE``.
        grey: Reduce colour pictures to their luminance.
        limit: Read only the first so many.
        frame_axis: "first" or "last": the axis of an array that counts its images, where the
            shape leaves doubt.
        shape: Give the images this shape, such as a decoder's, by moving, merging or repeating
            their colour channels. Nothing is resized for it.

    Raises:
        FileNotFoundError: Nothing is at `path`.
        ValueError: A file is damaged, the pictures do not go together, there are none, or they
            hold more than 16 GiB of pixels.
    """
    path, variable = split_source(path)
    size, crop = _sides("size", size), _sides("crop", crop)
    check_least(1, limit=limit)
    check_frame_axis(frame_axis)
    needs_grey = shape is not None and Grid.of(tuple(shape)).channels == 1
    if is_container(path):
        with ExitStack() as stack:
            stored = open_container(path, variable, USUAL_NAMES, stack)
            images = images_in(stored, frame_axis, None if size or crop else shape, limit)
    elif not path.is_dir() and is_idx(path):
        images = _idx_images(path)[:limit]
    else:
        images = _stacked(path, pictures_in(path), size, crop, grey or needs_grey, limit)
        return _conform(path, images, shape)
    grid = Grid.of(images.shape[1:])
    if size and grid.height == 1 < size[0]:
        raise ValueError(
            f"{path} has shape {images.shape}, so it holds signals or flat images, which cannot be "
            f"resized to {size[0]}x{size[1]}; save them as (N, H, W), even if N is 1"
        )
    grey = grey or (needs_grey and grid.channels == 3)
    if size or crop or (grey and images.ndim > 3):
        images = _stacked(path, _array_pictures(path, images), size, crop, grey, limit)
    return _conform(path, images, shape)


def _stacked(
    path: Path,
    pictures: Pictures,
    size: tuple[int, int] | None,
    crop: tuple[int, int] | None,
    grey: bool,
    limit: int | None,
) -> NDArray[Any]:
    with closing(pictures):
        pixels = (
            (name, np.asarray(_reshape(name, _plain(name, picture, grey), crop, size)))
            for name, picture in islice(pictures, limit)
        )
        return _stack(path, pixels)


def _conform(path: Path, images: NDArray[Any], shape: Sequence[int] | None) -> NDArray[Any]:
    if shape is None:
        return images
    have, want = Grid.of(images.shape[1:]), Grid.of(tuple(shape))
    if (have.height, have.width) != (want.height, want.width):
        flat = have.height == 1 and have.size == want.size
        resize = f"resize them with {setting('size', f'{want.height}x{want.width}')}"
        raise ValueError(
            f"{path} holds images of shape {images.shape[1:]}, but shape {tuple(shape)} is needed; "
            + ("a flat image does not show its pixel order, so reshape them" if flat else resize)
        )
    if have.channels not in (1, want.channels):
        raise ValueError(
            f"{path} holds images of {have.channels} channels, but shape {tuple(shape)} has "
            f"{want.channels}"
        )
    planes = np.broadcast_to(
        channels_last(images), (len(images), want.height, want.width, want.channels)
    )
    planes = planes.reshape(len(images), want.height, want.width, want.leading, want.trailing)
    return np.moveaxis(planes, 3, 1).reshape(len(images), *shape).copy()


def _sides(name: str, value: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if value is None:
        return None
    sides = np.atleast_1d(value)
    if sides.shape not in [(1,), (2,)] or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(f"{name} must be a positive side or (height, width), got {value!r}")
    return int(sides[0]), int(sides[-1])


def _idx_images(path: Path) -> NDArray[Any]:
    images = read_idx(path)
    if images.ndim != 3 or images.size == 0:
        hint = "; this looks like the labels, so give the images file" if images.ndim == 1 else ""
        raise ValueError(f"{path}: expected images (N, H, W), got shape {images.shape}{hint}")
    return images


def _array_pictures(path: Path, images: NDArray[Any]) -> Pictures:
    planes = channels_last(images)
    if planes.shape[3] == 1 and (images.dtype.kind in "bf" or images.dtype in ("u1", "u2")):
        planes = planes[..., 0]
    elif planes.shape[3] != 3 or images.dtype != np.uint8:
        raise ValueError(
            f"{path}: arrays are resized or made grey only if they are grey floats, uint8 or "
            f"uint16, or colour uint8; got {images.dtype} {images.shape}"
        )
    for image in planes:
        yield str(path), Image.fromarray(image if image.dtype.kind == "u" else image.astype("f4"))


def _plain(name: str, picture: Image.Image, grey: bool) -> Image.Image:
    """Bring a picture to one of the modes L, RGB, I;16 and F."""
    if picture.mode == "F":
        return picture
    if picture.mode.startswith("I"):
        counts = np.asarray(picture)
        if counts.min() < 0 or counts.max() > 0xFFFF:
            raise ValueError(
                f"{name}: expected integer pixels from 0 to 65535, got {counts.min()} to "
                f"{counts.max()}; save it as a floating-point TIFF"
            )
        return Image.fromarray(counts.astype(np.uint16))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if not grey and picture.mode not in ("1", "L"):
        picture = picture.convert("RGB")
        # Editors and scanners often store a grey picture as RGB or through a palette.
        colours = np.asarray(picture)
        if (colours[..., 1:] != colours[..., :1]).any():
            return picture
    return picture.convert("L")


def _reshape(
    name: str, picture: Image.Image, crop: tuple[int, int] | None, size: tuple[int, int] | None
) -> Image.Image:
    if crop is not None:
        top, left = (picture.height - crop[0]) // 2, (picture.width - crop[1]) // 2
        if top < 0 or left < 0:
            raise ValueError(
                f"{name} is {picture.height}x{picture.width}, smaller than the crop of "
                f"{crop[0]}x{crop[1]}; leave the crop out if it was cropped already"
            )
        picture = picture.crop((left, top, left + crop[1], top + crop[0]))
    if size is not None and size != (picture.height, picture.width):
        picture = ImageOps.fit(picture, size[::-1], Image.Resampling.BICUBIC)
    return picture


def _stack(path: Path, pixels: Iterable[tuple[str, NDArray[Any]]]) -> NDArray[Any]:
    images: list[NDArray[Any]] = []
    first_name, channels, depth = "", 1, 1
    for name, image in pixels:
        if not images:
            first_name = name
        elif image.shape[:2] != images[0].shape[:2]:
            raise ValueError(
                f"{name} is {image.shape[0]}x{image.shape[1]} but {first_name} is "
                f"{images[0].shape[0]}x{images[0].shape[1]}; bring them to one size with "
                + setting("size", "SIDE")
            )
        elif (image.dtype.kind == "f") != (images[0].dtype.kind == "f"):
            raise ValueError(
                f"{name} is {image.dtype} but {first_name} is {images[0].dtype}; floating-point "
                "and integer pictures have no common scale, so keep them in separate sets"
            )
        images.append(image)
        channels, depth = max(channels, 3 if image.ndim == 3 else 1), max(depth, image.itemsize)
        if len(images) * image.shape[0] * image.shape[1] * channels * depth > MAX_BYTES:
            raise ValueError(
                f"{path} holds over {MAX_BYTES >> 30} GiB of pixels; give a smaller size or a limit"
            )
    if not images:
        raise ValueError(
            f"{path} holds no pictures; expected files ending in "
            f"{', '.join(sorted(PICTURE_SUFFIXES))}, or the path of an IDX file itself"
        )
    dtype = np.result_type(*{image.dtype for image in images})
    stack = np.empty((len(images), *images[0].shape[:2], channels), dtype)
    for slot, image in zip(stack, images, strict=True):
        slot[...] = np.atleast_3d(image)
        if image.dtype != dtype:
            slot *= 257  # 8-bit white, 255, becomes 16-bit white, 65535
    return stack if channels == 3 else stack[..., 0]
