"""A network's instructions, lifted out of one program so that they can be placed in another."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.runtime.program import NONE, Instruction, Op, Program

_PRODUCTS = frozenset((*(op for op in Op if op <= Op.SUM_SQUARES), Op.CHANNELWISE))


@dataclass(frozen=True)
class Fragment:
    """The instructions of `program` that compute buffer `output` from `input` and the readings."""

    program: Program
    input: int
    output: int
    instructions: list[Instruction]

    @classmethod
    def between(cls, program: Program, input: int, output: int) -> "Fragment":
        """Raises ValueError unless they are products, and each writes a buffer of its own."""
        needed, found, chosen = {output}, set(), []
        for instruction in reversed(program.instructions):
            dst = instruction.dst
            if dst in needed and dst not in (NONE, input, program.readings):
                found.add(dst)
                if instruction.op not in _PRODUCTS or found.intersection(instruction.inputs):
                    raise ValueError(f"buffer {dst} is not part of a plain network")
                chosen.append(instruction)
                needed.update(instruction.inputs)
        complete = needed - {NONE, input, program.readings} == found
        if output not in found or not complete or len(found) < len(chosen):
            raise ValueError(f"no network leads from buffer {input} to buffer {output}")
        return cls(program, input, output, chosen[::-1])

    @property
    def uses_readings(self) -> bool:
        return any(self.program.readings in step.inputs for step in self.instructions)

    def placer(self, builder: ProgramBuilder) -> Callable[[int], int]:
        """A function that writes a copy for an input buffer, and gives the output's buffer."""
        used = {n for step in self.instructions for n in (step.weight, step.table)}
        used.update(step.epilogue.bias for step in self.instructions)
        constants = {n: builder.constant(self.program.constants[n]) for n in sorted(used - {NONE})}
        constants[NONE] = NONE

        def place(input: int) -> int:
            buffers = {NONE: NONE, self.program.readings: builder.readings, self.input: input}
            for step in self.instructions:
                src, *_, addend, gate, residual = (buffers[buffer] for buffer in step.inputs)
                bias = constants[step.epilogue.bias]
                epilogue = replace(
                    step.epilogue, bias=bias, addend=addend, gate=gate, residual=residual
                )
                copy = replace(
                    step,
                    dst=NONE,
                    src=src,
                    weight=constants[step.weight],
                    table=constants[step.table],
                    epilogue=epilogue,
                )
                buffers[step.dst] = builder.place(self.program.buffers[step.dst], copy)
            return buffers[self.output]

        return place
