"""A `Program` as an ONNX model, instruction by instruction."""

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

import pycsgan
from pycsgan.onnx import operations
from pycsgan.onnx.graph import Graph, Operand, Value, integers
from pycsgan.runtime.program import MAX_READING, NONE, Instruction, Op, Program, Status

OPSET, IR_VERSION = 17, 8
MOST_UNROLLED = 256
"""A loop that comes to at most this many instructions is written out: runtimes optimise it best."""

_BATCH = "batch"
_STATUS = -2
"""Stands among the buffers for each frame's status, which is float32 until the end."""


def translate(program: Program) -> ModelProto:
    """The model from `readings` (batch, m) to `image`, `residual` and `status`."""
    return _Translator(program).model()


class _Translator:
    def __init__(self, program: Program) -> None:
        self.program, self.graph = program, Graph()
        self.sizes = dict(enumerate(program.buffers)) | {_STATUS: 1}
        self.values: dict[int, Value] = {}
        self.first_use = dict.fromkeys((program.readings, _STATUS), -1)
        self.last_use: dict[int, int] = {}
        for index, step in enumerate(program.instructions):
            links = step.epilogue.addend, step.epilogue.gate, step.epilogue.residual
            for buffer in (step.dst, step.src, *step.aux, *links):
                self.first_use.setdefault(buffer, index)
                self.last_use[buffer] = index
        self.last_use |= dict.fromkeys((program.image, program.residual), len(program.instructions))
        self.invalid = self._beyond("readings", MAX_READING)
        self.zero = self.graph.op("Sub", self.invalid, self.invalid)

    def model(self) -> ModelProto:
        program, graph = self.program, self.graph
        count = program.buffers[program.readings]
        valid = graph.op("Less", self.invalid, 1)
        self.values[program.readings] = graph.value(graph.op("Where", valid, "readings", 0), count)
        self.values[_STATUS] = graph.value(graph.scaled(self.invalid, Status.INVALID_INPUT), 1)
        self._write_range(0, len(program.instructions))

        # Much quicker than a choice for each pixel.
        blank = graph.op("Where", valid, 0, np.nan)
        for name, buffer, shape in (
            ("image", program.image, program.shape),
            ("residual", program.residual, ()),
        ):
            values = graph.op("Add", self._flat(buffer), blank)
            self._flag(self._beyond(values, float(np.finfo(np.float32).max)), Status.DIVERGED)
            graph.node("Reshape", [values, integers(0, *shape)], [name])
        graph.node("Cast", [graph.reshape(self._flat(_STATUS))], ["status"], to=TensorProto.INT32)

        outputs = [
            _declare("image", _BATCH, *program.shape),
            _declare("residual", _BATCH),
            _declare("status", _BATCH, kind=TensorProto.INT32),
        ]
        inputs, constants = [_declare("readings", _BATCH, count)], [*graph.initializers.values()]
        return helper.make_model(
            helper.make_graph(graph.scope, "decoder", inputs, outputs, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="pycsgan",
            producer_version=pycsgan.__version__,
            doc_string="status: " + ", ".join(f"{s.value} {s.name.lower()}" for s in Status),
        )

    def _write_range(self, index: int, end: int) -> None:
        while index < end:
            step = self.program.instructions[index]
            index += 1
            if step.op != Op.REPEAT:
                self._write(step)
                continue
            if step.src == NONE and self._unrolled_length(index - 1) <= MOST_UNROLLED:
                for _ in range(step.count):
                    self._write_range(index, index + step.length)
            else:
                self._write_loop(step, index, index + step.length)
            index += step.length

    def _unrolled_length(self, index: int) -> int:
        step = self.program.instructions[index]
        if step.op != Op.REPEAT:
            return 1
        total, inner = 0, index + 1
        while inner <= index + step.length:
            total += self._unrolled_length(inner)
            other = self.program.instructions[inner]
            inner += 1 + (other.length if other.op == Op.REPEAT else 0)
        return step.count * total

    def _write_loop(self, loop: Instruction, begin: int, end: int) -> None:
        """A `Loop`, which carries what its body writes and something outside it uses."""
        graph = self.graph
        written = {b for step in self.program.instructions[begin:end] for b in _written(step)}
        carried = sorted(b for b in written if self.first_use[b] < begin or self.last_use[b] >= end)
        sizes = [self.sizes[buffer] for buffer in carried]
        starts = [
            self._flat(buffer) if self.first_use[buffer] < begin else self._zeros(size).name
            for buffer, size in zip(carried, sizes, strict=True)
        ]

        def named_anew() -> list[str]:
            for buffer, size in zip(carried, sizes, strict=True):
                self.values[buffer] = graph.value(graph.new_name(), size)
            return [self.values[buffer].name for buffer in carried]

        def declared(condition: str, names: list[str]) -> list[ValueInfoProto]:
            states = (_declare(name, _BATCH, size) for name, size in zip(names, sizes, strict=True))
            return [_declare(condition, kind=TensorProto.BOOL), *states]

        with graph.within([]) as nodes:
            going = graph.new_name()
            inputs = [_declare(graph.new_name(), kind=TensorProto.INT64)]
            inputs += declared(going, named_anew())
            self._write_range(begin, end)
            if loop.src != NONE:
                settled = graph.indicator("LessOrEqual", self._flat(loop.src), 0)
                done = graph.op("Add", settled, self.invalid)
                going = graph.op("Less", graph.op("ReduceMin", done, keepdims=0), 1)
            results = [graph.op("Identity", self._flat(buffer)) for buffer in carried]
            outputs = declared(graph.op("Identity", going), results)
        if carried:
            body = helper.make_graph(nodes, graph.new_name(), inputs, outputs)
            operands = [np.array(loop.count, np.int64), np.array(True), *starts]
            graph.node("Loop", operands, named_anew(), body=body)

    def _write(self, step: Instruction) -> None:
        graph, values = self.graph, self.values
        match step.op:
            case Op.SNAPSHOT | Op.RECALL | Op.KEEP:
                pass  # There is no history, and every frame starts cold.
            case Op.REMAINDERS:
                values[step.dst] = self._zeros(self.sizes[step.dst])
            case Op.FLAG:
                limit = self._flat(step.aux[0])
                passes = graph.indicator("LessOrEqual", self._flat(step.src), limit)
                self._flag(graph.op("Sub", 1, passes), step.count)
            case Op.SELECT:
                better = graph.op("Less", *map(self._flat, step.aux[:2]))
                self._set(step.dst, "Where", better, self._flat(step.src), self._flat(step.dst))
            case Op.DATA_STEP:
                A, P_transposed = (self.program.constants[c] for c in (step.weight, step.table))
                seen = operations.dense(graph, values[step.src], A, False)
                misfit = graph.op("Sub", self._flat(step.aux[0]), seen.name)
                move = operations.dense(graph, graph.value(misfit, seen.size), P_transposed, True)
                scaled = graph.scaled(move.name, step.epilogue.scale)
                self._set(step.dst, "Add", self._flat(step.src), scaled)
            case Op.ADAM:
                self._write_adam(step)
            case _:
                values[step.dst] = self._finished(step, self._product(step))

    def _product(self, step: Instruction) -> Value:
        graph, geometry = self.graph, step.geometry
        if step.src == NONE:
            return self._zeros(self.sizes[step.dst])
        src = self.values[step.src]
        # An operand that the operation does not take is NONE, and is not looked at.
        weight, table = (self.program.constants[c] for c in (step.weight, step.table))
        match step.op:
            case Op.DENSE | Op.DENSE_TRANSPOSED:
                return operations.dense(graph, src, weight, step.op == Op.DENSE_TRANSPOSED)
            case Op.CONV:
                return operations.convolve(graph, src, weight, geometry)
            case Op.CONV_TRANSPOSED:
                return operations.convolve_transposed(graph, src, weight, geometry)
            case Op.MAP if step.weight == NONE:
                return src
            case Op.MAP:
                name = graph.op("Mul", src.name, graph.repeating(weight, src.size, src.grid))
                return graph.value(name, src.size, src.grid)
            case Op.GATHER:
                return operations.gather(graph, src, table)
            case Op.RESAMPLE:
                return operations.resample(graph, src, weight, table, geometry)
            case Op.CHANNELWISE:
                return operations.channelwise(graph, src, weight, geometry)
            case Op.SUM_SQUARES:
                flat = graph.view(src)
                squares = graph.op("Mul", flat, flat)
                return graph.value(graph.op("ReduceSum", squares, integers(1)), 1)
        raise ValueError(f"{step.op.name} has no translation to ONNX")

    def _finished(self, step: Instruction, product: Value) -> Value:
        """`product` through the epilogue, in the layout that it came in."""
        graph, epilogue = self.graph, step.epilogue

        def operand(buffer: int) -> str:
            return graph.view(self.values[buffer], product.grid)

        name = graph.scaled(product.name, epilogue.scale)
        if epilogue.bias != NONE:
            bias = self.program.constants[epilogue.bias]
            name = graph.op("Add", name, graph.repeating(bias, product.size, product.grid))
        if epilogue.addend != NONE:
            name = graph.op("Add", name, operand(epilogue.addend))
        function = epilogue.activation, epilogue.alpha
        if epilogue.gate == NONE:
            name = operations.activate(graph, *function, name)
        else:
            name = operations.gate(graph, *function, name, operand(epilogue.gate))
        if epilogue.residual != NONE:
            name = graph.op("Add", name, operand(epilogue.residual))
        return product if name == product.name else graph.value(name, product.size, product.grid)

    def _write_adam(self, step: Instruction) -> None:
        graph, gradient, number = self.graph, self._flat(step.src), self._flat(step.aux[2])
        *betas, epsilon = step.parameters
        news, means = (gradient, graph.op("Mul", gradient, gradient)), []
        for moment, beta, new in zip(step.aux[:2], betas, news, strict=True):
            kept = graph.scaled(self._flat(moment), beta)
            self._set(moment, "Add", kept, graph.scaled(new, 1 - beta))
            share = graph.op("Sub", 1, graph.op("Pow", beta, number))
            means.append(graph.op("Div", self._flat(moment), share))
        spread = graph.op("Add", graph.op("Sqrt", means[1]), epsilon)
        move = graph.op("Div", graph.scaled(means[0], step.epilogue.scale), spread)
        self._set(step.dst, "Sub", self._flat(step.dst), move)

    def _flag(self, failed: str, status: int) -> None:
        """Gives `status` to the frames that are still OK, and whose `failed` is 1."""
        before = self._flat(_STATUS)
        ok = self.graph.op("Less", before, 1)
        self._set(_STATUS, "Where", ok, self.graph.scaled(failed, status), before)

    def _beyond(self, name: str, limit: float) -> str:
        """(batch, 1): 1 for a frame with NaN or a magnitude above `limit`, and otherwise 0."""
        within = self.graph.indicator("LessOrEqual", self.graph.op("Abs", name), limit)
        return self.graph.op("Sub", 1, self.graph.op("ReduceMin", within, axes=[1]))

    def _zeros(self, size: int) -> Value:
        return self.graph.value(self.graph.op("Expand", self.zero, integers(1, size)), size)

    def _flat(self, buffer: int) -> str:
        return self.graph.view(self.values[buffer])

    def _set(self, buffer: int, kind: str, *operands: Operand) -> None:
        self.values[buffer] = self.graph.value(self.graph.op(kind, *operands), self.sizes[buffer])


def _written(step: Instruction) -> tuple[int, ...]:
    if step.op == Op.FLAG:
        return (_STATUS,)
    if step.op == Op.ADAM:
        return step.dst, *step.aux[:2]
    return () if step.dst == NONE else (step.dst,)


def _declare(name: str, *shape: int | str, kind: int = TensorProto.FLOAT) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)
