"""Files of named tensors: a tag, a SHA-256 digest, then safetensors. Reading one runs no code."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from pycsgan.runtime.atomic import write_atomically

_VERSION_BYTES = 4


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file, which holds tensors and, as the bytes of one more, a JSON record."""

    name: str
    """What messages call such a file."""
    magic: bytes
    version: int
    record_key: str

    def write(
        self, path: str | os.PathLike[str], record: Any, tensors: Mapping[str, Tensor]
    ) -> None:
        """Replace the file in one step, so that a failed save leaves the old one."""
        # Copies, because safetensors refuses strided tensors and ones that share storage.
        stored = {
            key: value.cpu().clone(memory_format=torch.contiguous_format)
            for key, value in tensors.items()
        }
        text = bytearray(json.dumps(record).encode())
        stored[self.record_key] = torch.frombuffer(text, dtype=torch.uint8)
        body = safetensors.torch.save(stored)
        tag = self.magic + self.version.to_bytes(_VERSION_BYTES, "little")
        write_atomically(path, tag + hashlib.sha256(body).digest() + body)

    def read(self, path: str | os.PathLike[str]) -> tuple[Any, dict[str, Tensor]]:
        """The record and the tensors. Raises ValueError for a damaged or foreign file."""
        with Path(path).open("rb") as file:
            if file.read(len(self.magic)) != self.magic:
                raise ValueError(f"{path} is not a {self.name}; name another file")
            version = int.from_bytes(file.read(_VERSION_BYTES), "little")
            digest, body = file.read(hashlib.sha256().digest_size), file.read()
        if hashlib.sha256(body).digest() != digest:
            raise ValueError(
                f"{path} is damaged (its checksum does not match); restore it from a copy, or "
                "delete it and make it again"
            )
        if version != self.version:
            raise ValueError(
                f"{path} has format version {version}, but this pycsgan reads version "
                f"{self.version}: it is damaged, or needs the release that wrote it"
            )
        tensors = safetensors.torch.load(body)
        return json.loads(tensors.pop(self.record_key).numpy().tobytes()), tensors
