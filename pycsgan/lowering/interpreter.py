"""Runs a `Program` in torch, straight from its definition: the reference for every back end."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pycsgan.lowering.operations import activate, product, slope
from pycsgan.runtime.program import MAX_READING, NONE, Instruction, Op, Program, Status


@dataclass(frozen=True)
class Outcome:
    """What a batch of B frames decodes to."""

    images: Tensor
    """(B, *shape)."""
    residuals: Tensor
    statuses: Tensor
    history: Tensor | None
    """(B, snapshots, *shape), if it was asked for."""


def interpret(
    program: Program,
    readings: Any,
    *,
    dtype: torch.dtype = torch.float64,
    device: torch.device | str = "cpu",
    loop_limit: int = sys.maxsize,
    history: bool = False,
    state: dict[str, Tensor] | None = None,
) -> Outcome:
    """Decodes `readings`, (B, m), with no loop running more than `loop_limit` times.

    For warm starts, pass the same `state`, empty at first, to one call after another.
    """
    interpreter = Interpreter(program, dtype, device)
    return interpreter(readings, loop_limit=loop_limit, history=history, state=state)


class Interpreter:
    """A program with its constants on a device. `disturb`, if given, is applied to each product."""

    def __init__(
        self,
        program: Program,
        dtype: torch.dtype = torch.float64,
        device: torch.device | str = "cpu",
        disturb: Callable[[Tensor], Tensor] = lambda value: value,
    ) -> None:
        self.program, self.dtype, self.device, self.disturb = program, dtype, device, disturb
        self._finished = _finished_buffers(program)
        self.constants = {
            index: torch.tensor(
                values.reshape(-1),
                dtype=dtype if values.dtype.kind == "f" else torch.int32,
                device=device,
            )
            for index, values in enumerate(program.constants)
        }

    def __call__(
        self,
        readings: Any,
        *,
        loop_limit: int = sys.maxsize,
        history: bool = False,
        state: dict[str, Tensor] | None = None,
    ) -> Outcome:
        program = self.program
        y = torch.as_tensor(readings, dtype=self.dtype, device=self.device)
        count = program.buffers[program.readings]
        if y.ndim != 2 or y.shape[1] != count:
            raise ValueError(f"readings must have shape (B, {count}); got {tuple(y.shape)}")
        valid = (y.abs() <= MAX_READING).all(1)
        statuses = torch.where(valid, int(Status.OK), int(Status.INVALID_INPUT))
        buffers = {program.readings: torch.where(valid[:, None], y, 0)}
        snapshots = [y.new_zeros(y.shape[0], 0)]
        kept = {NONE: snapshots[0]}
        for index in _order(program.instructions, 0, len(program.instructions), loop_limit):
            instruction = program.instructions[index]
            if instruction.op == Op.FLAG:
                within = buffers[instruction.src] <= buffers[instruction.aux[0]]
                statuses = _flag(statuses, ~within[:, 0], instruction.count)
            elif instruction.op == Op.REMAINDERS:
                # Float64 holds the readings whole, so only the last value can be other than 0.
                whole = self.dtype == torch.float64 and not _is_float32(readings)
                buffers[instruction.dst] = F.pad(torch.zeros_like(y), (0, 1), value=float(whole))
            elif instruction.op == Op.KEEP:
                kept[instruction.count] = buffers[instruction.src]
            elif instruction.op == Op.RECALL:
                if state:
                    cold = buffers[instruction.dst]
                    warm = state["values"].narrow(1, instruction.count, cold.shape[1])
                    buffers[instruction.dst] = torch.where(state["ok"][:, None], warm, cold)
            elif instruction.op != Op.SNAPSHOT:
                buffers[instruction.dst] = self._execute(instruction, buffers)
            elif history:
                snapshots.append(buffers[instruction.src])
            for buffer in self._finished[index]:
                del buffers[buffer]

        images, residuals, trail = (
            torch.where(valid[:, None], values, torch.nan)
            for values in (
                buffers[program.image],
                buffers[program.residual],
                torch.cat(snapshots, 1),
            )
        )
        finite = images.isfinite().all(1) & residuals[:, 0].isfinite()
        statuses = _flag(statuses, ~finite, Status.DIVERGED).int()
        if state is not None:
            state.update(ok=statuses == int(Status.OK), values=torch.cat([*kept.values()], 1))
        return Outcome(
            images.unflatten(1, program.shape),
            residuals[:, 0],
            statuses,
            trail.unflatten(1, (len(snapshots) - 1, *program.shape)) if history else None,
        )

    def _execute(self, instruction: Instruction, buffers: dict[int, Tensor]) -> Tensor:
        """The new value of `dst`."""
        if instruction.src == NONE:
            like = buffers[self.program.readings]
            src = like.new_zeros(like.shape[0], self.program.buffers[instruction.dst])
        else:
            src = buffers[instruction.src]
        if instruction.op == Op.ADAM:
            return _adam(instruction, buffers)
        if instruction.op == Op.SELECT:
            better = buffers[instruction.aux[0]] < buffers[instruction.aux[1]]
            return torch.where(better, src, buffers[instruction.dst])
        if instruction.op == Op.DATA_STEP:
            A, P_transposed = (
                self.constants[index].reshape(-1, src.shape[1])
                for index in (instruction.weight, instruction.table)
            )
            misfit = buffers[instruction.aux[0]] - self.disturb(src @ A.T)
            return src + instruction.epilogue.scale * self.disturb(misfit @ P_transposed)

        weight, table = map(self.constants.get, (instruction.weight, instruction.table))
        epilogue = instruction.epilogue
        value = self.disturb(product(instruction.op, src, weight, table, instruction.geometry))
        value = epilogue.scale * value
        if epilogue.bias != NONE:
            bias = self.constants[epilogue.bias]
            value = value + bias.repeat(value.shape[1] // len(bias))
        if epilogue.addend != NONE:
            value = value + buffers[epilogue.addend]
        if epilogue.gate == NONE:
            value = activate(epilogue.activation, epilogue.alpha, value)
        else:
            value = value * slope(epilogue.activation, epilogue.alpha, buffers[epilogue.gate])
        return value if epilogue.residual == NONE else value + buffers[epilogue.residual]


def unroll(instructions: Sequence[Instruction], loop_limit: int) -> Iterator[Instruction]:
    """The instructions other than `REPEAT`, in the order in which they run."""
    return (instructions[index] for index in _order(instructions, 0, len(instructions), loop_limit))


def _order(instructions: Sequence[Instruction], index: int, end: int, limit: int) -> Iterator[int]:
    while index < end:
        instruction = instructions[index]
        index += 1
        if instruction.op != Op.REPEAT:
            yield index - 1
            continue
        for _ in range(min(instruction.count, limit)):
            yield from _order(instructions, index, index + instruction.length, limit)
        index += instruction.length


def _finished_buffers(program: Program) -> list[list[int]]:
    """For each instruction, buffers that can be let go after it, so that tiles do not pile up."""
    loops = [NONE] * len(program.instructions)  # The innermost one around each instruction.
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for index, step in enumerate(program.instructions):
        if step.op == Op.REPEAT:
            loops[index + 1 : index + 1 + step.length] = [index] * step.length
            continue
        for buffer in (step.dst, *step.inputs):
            first.setdefault(buffer, index)
            last[buffer] = index
    finished: list[list[int]] = [[] for _ in program.instructions]
    for buffer in last.keys() - {NONE, program.readings, program.image, program.residual}:
        if loops[first[buffer]] == loops[last[buffer]]:
            finished[last[buffer]].append(buffer)
    return finished


def _is_float32(readings: Any) -> bool:
    return hasattr(readings, "dtype") and torch.as_tensor(readings).dtype == torch.float32


def _flag(statuses: Tensor, failed: Tensor, status: int) -> Tensor:
    return torch.where(failed & (statuses == int(Status.OK)), int(status), statuses)


def _adam(instruction: Instruction, buffers: dict[int, Tensor]) -> Tensor:
    """Updates the moments in `buffers`, and returns the new parameters."""
    first, second, step = instruction.aux
    beta1, beta2, epsilon = instruction.parameters
    gradient = buffers[instruction.src]
    buffers[first] = beta1 * buffers[first] + (1 - beta1) * gradient
    buffers[second] = beta2 * buffers[second] + (1 - beta2) * gradient.square()
    mean = buffers[first] / (1 - beta1 ** buffers[step])
    spread = (buffers[second] / (1 - beta2 ** buffers[step])).sqrt()
    return buffers[instruction.dst] - instruction.epilogue.scale * mean / (spread + epsilon)
