"""MNIST and CelebA, from the folder or zip that the user names."""

import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np
import torch
from torch import Tensor

from pycsgan.files.images import CELEBA_CROP, CELEBA_SIZE, read_images

_CELEBA_TRAINING_SHARE = 160_000 / 202_599


@dataclass(frozen=True)
class Dataset:
    """Training and test images as uint8 (N, C, H, W)."""

    train: Tensor
    test: Tensor


def read_mnist(path: Path) -> Dataset:
    """Read the two standard IDX image files, plain or gzipped, from a folder or zip."""
    return Dataset(_mnist_part(path, "train-images"), _mnist_part(path, "t10k-images"))


def read_celeba(path: Path, limit: int | None = None) -> Dataset:
    """Read aligned faces at 64x64, taking at most `limit` pictures from each folder or zip.

    A folder that holds ``train`` and ``test`` (folders or zips) keeps that split. Otherwise the
    pictures are split in name order and in the paper's proportion, 160,000 to 42,599.
    """
    parts = [
        next((p for p in (path / f"{name}.zip", path / name) if p.exists()), None)
        for name in ("train", "test")
    ]
    if parts[0] is not None and parts[1] is not None:
        return Dataset(_faces(parts[0], limit), _faces(parts[1], limit))
    faces = _faces(path, limit)
    split = round(len(faces) * _CELEBA_TRAINING_SHARE)
    return Dataset(faces[:split], faces[split:])


def _mnist_part(path: Path, prefix: str) -> Tensor:
    if path.is_dir():
        for file in sorted(path.rglob(f"{prefix}*")):
            if file.is_file():
                return _channels_first(file, read_images(file))
    elif not path.exists():
        raise FileNotFoundError(f"there is no folder or zip at {path}")
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            for member in archive.infolist():
                name = PurePath(member.filename).name
                if name.startswith(prefix) and not member.is_dir():
                    with archive.open(member) as packed, Path(folder, name).open("wb") as copy:
                        shutil.copyfileobj(packed, copy)
                    return _mnist_part(Path(folder), prefix)
    raise ValueError(f"{path} must be a folder or zip that holds MNIST's {prefix}-idx3-ubyte[.gz]")


def _faces(path: Path, limit: int | None) -> Tensor:
    cropped = read_images(path, limit=1).shape[1:3] == (CELEBA_SIZE, CELEBA_SIZE)
    if cropped:
        return _channels_first(path, read_images(path, limit=limit))
    return _channels_first(path, read_images(path, crop=CELEBA_CROP, size=CELEBA_SIZE, limit=limit))


def _channels_first(path: Path, images: np.ndarray) -> Tensor:
    if images.dtype != np.uint8:
        raise ValueError(f"{path} must hold 8-bit images, not {images.dtype}")
    return torch.from_numpy(images.reshape(*images.shape[:3], -1)).permute(0, 3, 1, 2)
