"""`Program` to and from the bytes of a `.csgan` file, as laid out in `docs/file-format.md`."""

import dataclasses
import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from pycsgan.runtime.program import Activation, Epilogue, Geometry, Instruction, Op, Program

MAGIC = b"\x89CSGAN\r\n"
VERSION = 1
MAX_RANK = 4

_HEADER = struct.Struct("<8sIQ 4i i4i 6i f")
_INSTRUCTION = struct.Struct("<8i fiiifii 14i 2i 3f")
_CONSTANT_TYPES = (np.dtype("<f4"), np.dtype("<i4"))
_ALIGNMENT = 64
_PORTS = ("readings", "image", "residual", "matrix", "test_readings", "test_image")


def serialize(program: Program) -> bytes:
    """The file's bytes. The engine, not this function, decides whether they are a valid program."""
    if not 1 <= len(program.shape) <= MAX_RANK:
        raise ValueError(f"images have 1 to {MAX_RANK} axes; got shape {program.shape}")
    kinds = [int(constant.dtype.kind in "iu") for constant in program.constants]
    sizes = [constant.size for constant in program.constants]
    metadata = json.dumps(program.metadata, allow_nan=False).encode()
    parts: list[bytes | memoryview] = [
        np.array(program.buffers, "<i4").tobytes(),
        np.array([kinds, sizes], "<i4").T.tobytes(),
        *(_INSTRUCTION.pack(*_fields(instruction)) for instruction in program.instructions),
        metadata,
    ]
    size = _HEADER.size + sum(len(part) for part in parts)
    for constant, kind in zip(program.constants, kinds, strict=True):
        padding = bytes(-size % _ALIGNMENT)
        values = np.ascontiguousarray(constant, _CONSTANT_TYPES[kind]).reshape(-1)
        parts += [padding, values.data.cast("B")]
        size += len(padding) + values.nbytes
    header = _HEADER.pack(
        MAGIC,
        VERSION,
        size + 4,
        len(program.buffers),
        len(program.constants),
        len(program.instructions),
        len(metadata),
        len(program.shape),
        *program.shape,
        *[1] * (MAX_RANK - len(program.shape)),
        *(getattr(program, port) for port in _PORTS),
        program.test_tolerance,
    )
    checksum = zlib.crc32(header)
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([header, *parts, checksum.to_bytes(4, "little")])


def deserialize(data: bytes | memoryview) -> Program:
    """The program in a file that the engine has accepted. Its constants are views of `data`."""
    _, _, _, buffers, constants, instructions, metadata, rank, *rest = _HEADER.unpack_from(data)
    offset = _HEADER.size

    def take(size: int) -> memoryview:
        nonlocal offset
        offset += size
        return memoryview(data)[offset - size : offset]

    program = Program(shape=tuple(rest[:rank]), test_tolerance=rest[-1])
    for port, value in zip(_PORTS, rest[MAX_RANK:-1], strict=True):
        setattr(program, port, value)
    program.buffers = np.frombuffer(take(4 * buffers), "<i4").tolist()
    records = list(struct.iter_unpack("<2i", take(8 * constants)))
    packed = take(_INSTRUCTION.size * instructions)
    program.instructions = [_instruction(fields) for fields in _INSTRUCTION.iter_unpack(packed)]
    program.metadata = json.loads(bytes(take(metadata)))
    for kind, size in records:
        take(-offset % _ALIGNMENT)
        program.constants.append(np.frombuffer(take(4 * size), _CONSTANT_TYPES[kind]))
    return program


def read_metadata(data: bytes | memoryview) -> Any:
    """The metadata alone, which is much quicker than `deserialize` for a long program."""
    _, _, _, buffers, constants, instructions, size, *_ = _HEADER.unpack_from(data)
    start = _HEADER.size + 4 * buffers + 8 * constants + _INSTRUCTION.size * instructions
    return json.loads(bytes(data[start : start + size]))


def _fields(value: Any) -> Iterator[int | float]:
    """The numbers in a record, in the order in which its fields are declared."""
    if dataclasses.is_dataclass(value):
        value = tuple(vars(value).values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from _fields(item)
    else:
        yield value


def _instruction(fields: tuple[Any, ...]) -> Instruction:
    scale, bias, addend, activation, alpha, gate, residual = fields[8:15]
    window = (fields[start : start + 2] for start in range(21, 29, 2))
    return Instruction(
        op=Op(fields[0]),
        dst=fields[1],
        src=fields[2],
        aux=fields[3:6],
        weight=fields[6],
        table=fields[7],
        epilogue=Epilogue(scale, bias, addend, Activation(activation), alpha, gate, residual),
        geometry=Geometry(fields[15:18], fields[18:21], *window),
        count=fields[29],
        length=fields[30],
        parameters=fields[31:34],
    )
