"""A sensor in a decoder file: a dense matrix, or a description in the metadata and its arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pycsgan.operators.base import Operator
from pycsgan.operators.matrices import blockwise, dense
from pycsgan.operators.sampling import downsample, mask
from pycsgan.operators.walsh import hadamard
from pycsgan.runtime.program import NONE, Program
from pycsgan.runtime.sensor import check_built_for, sensing_matrix

Sensor = np.ndarray | Operator
"""A as programs take it: a float64 (m, n) matrix, or an operator that is not dense."""


def as_sensor(A: Any, shape: Sequence[int], order: str = "C") -> Sensor:
    """As `sensing_matrix`, except that a structured operator is never made dense."""
    if not isinstance(A, Operator) or A.description["kind"] == "dense":
        return sensing_matrix(A, shape, order)
    check_built_for(A.image_shape, shape, order)
    return A


def squared_norm(sensor: Sensor) -> float:
    """The sum of the squares of A's entries."""
    values = sensor.factors.values if isinstance(sensor, Operator) else sensor
    return float(np.vdot(values, values))


def describe(operator: Operator, store: Callable[[np.ndarray], int]) -> dict[str, Any]:
    """JSON for `restore`. `store` keeps an array as a constant, and gives its number."""
    return {
        name: {"constant": store(value), "shape": value.shape}
        if isinstance(value, np.ndarray)
        else value
        for name, value in operator.description.items()
    }


def restore(program: Program) -> Operator:
    """The program's operator. The engine does not check metadata, so all of it is checked here."""
    readings = program.buffers[program.readings]
    if program.matrix != NONE:
        return dense(program.constants[program.matrix].reshape(readings, -1), program.shape)
    try:
        operator = _rebuild(program, program.metadata["operator"])
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(
            f"the decoder's description of its operator is missing or damaged ({error!r})"
        ) from None
    if len(operator) != readings:
        raise ValueError(
            f"the decoder takes {readings} readings, but the operator that it describes gives "
            f"{len(operator)}; the description is damaged"
        )
    return operator


def _rebuild(program: Program, description: dict[str, Any]) -> Operator:
    def array(name: str) -> np.ndarray:
        number = description[name]["constant"]
        if number < 0:
            raise IndexError(f"there is no constant {number}")
        values: np.ndarray = program.constants[number].reshape(description[name]["shape"])
        return values

    shape = program.shape
    match description["kind"]:
        case "mask":
            keep = np.zeros(math.prod(shape), bool)
            keep[array("kept")] = True
            operator = mask(keep.reshape(shape))
        case "downsample":
            operator = downsample(shape, description["factor"])
        case "hadamard":
            operator = hadamard(shape, ordering=array("rows"))
        case "blockwise":
            operator = blockwise(array("matrix"), shape, description["block"])
        case kind:
            raise ValueError(f"unknown kind {kind!r}; a newer pycsgan may know it")
    return operator * description["gain"] if "gain" in description else operator
