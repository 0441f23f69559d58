"""Gradient descent on a generator's latent, with no autograd: the inner loop of PGD."""

from dataclasses import dataclass

from pycsgan.lowering.backward import pull_back
from pycsgan.lowering.builder import ProgramBuilder
from pycsgan.lowering.emit import emit
from pycsgan.lowering.graph import Node, add, affine, subtract
from pycsgan.runtime.program import Op
from pycsgan.solvers.arguments import choice, count, positive

_ADAM_PARAMETERS = (0.9, 0.999, 1e-8)


@dataclass(frozen=True)
class Descent:
    """`steps` updates of z that lower |target - prediction(z)|^2 + penalty |z|^2."""

    steps: int
    lr: float
    optimizer: str
    penalty: float

    @classmethod
    def checked(cls, name: str, steps: int, lr: float, optimizer: str, penalty: float) -> "Descent":
        """From a user's arguments, among which `steps` is called `name`."""
        return cls(
            count(name, steps),
            positive("lr", lr),
            choice("optimizer", optimizer, ("adam", "sgd")),
            positive("penalty", penalty, or_zero=True),
        )

    def gradient(self, prediction: Node, target: Node, z: Node) -> Node:
        """The loss's gradient in z. `prediction` has been through `differentiable`."""
        gradient = affine(pull_back(prediction, subtract(target, prediction), z), -2)
        return add(gradient, affine(z, 2 * self.penalty) if self.penalty else None)

    def write(
        self, builder: ProgramBuilder, z: Node, gradient: Node, snapshot: Node | None = None
    ) -> None:
        """Updates `z` in place, from fresh moments, recording `snapshot` before each step."""
        sizes = (z.size, z.size, 1) if self.optimizer == "adam" else ()
        state = [builder.zeros(size) for size in sizes]
        with builder.repeat(self.steps):
            slope, *images = emit(builder, gradient, *([snapshot] if snapshot else []))
            for image in images:
                builder.write(Op.SNAPSHOT, src=image.buffer)
            if self.optimizer == "sgd":
                builder.write(Op.MAP, z.buffer, slope.buffer, scale=-self.lr, addend=z.buffer)
            else:
                builder.write(Op.MAP, state[2], state[2], bias=[1.0])
                update = {"aux": state, "scale": self.lr, "parameters": _ADAM_PARAMETERS}
                builder.write(Op.ADAM, z.buffer, slope.buffer, **update)
