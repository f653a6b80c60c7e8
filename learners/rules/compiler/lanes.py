"""A small language for machine code over SIMD lanes. This is the only file that touches LLVM."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from llvmlite import binding, ir

binding.initialize_native_target()
binding.initialize_native_asmprinter()
_FEATURES = binding.get_host_cpu_features()
REGISTER = 8 if _FEATURES.get("avx512f") else 4 if _FEATURES.get("avx") else 2  # doubles in a SIMD register
# The lanes that cost no more than one. Some processors take longer over a whole register, so padding is not free.
CHEAPEST = min(REGISTER, {"znver1": 2, "icelake-server": 4}.get(binding.get_host_cpu_name(), REGISTER))

DOUBLE = ir.DoubleType()
INTEGER = ir.IntType(64)
LANE = ir.IntType(32)
BYTE = ir.IntType(8)
_TYPES = {float: DOUBLE, np.float32: ir.FloatType(), int: INTEGER, bool: BYTE}
_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "=="}
_INTRINSICS = {"sqrt": "sqrt", "absolute": "fabs", **{name: name for name in ("floor", "ceil", "trunc", "rint")}}

MOST_ON_STACK = 1024  # doubles in one piece of scratch memory

Operand: TypeAlias = ir.Value  # an integer, a double, lanes of doubles, a condition or a pointer


class Code:
    """One function under construction. It takes a pointer to an array of 64-bit arguments."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._lanes = ir.VectorType(DOUBLE, width)
        self._module = ir.Module()
        function = ir.Function(self._module, ir.FunctionType(ir.VoidType(), [INTEGER.as_pointer()]), "run")
        self._entry = ir.IRBuilder(function.append_basic_block())
        self._body = function.append_basic_block()
        self._builder = ir.IRBuilder(self._body)
        #: The names of the arguments that the code reads, in order.
        self.arguments: list[str] = []
        #: How many doubles the argument "scratch" must point to.
        self.scratch_size = 0

    def argument(self, name: str, points_to: type | None = None) -> Operand:
        """Return an integer argument, or a pointer to `float`, `np.float32`, `int` or `bool` values."""
        if name not in self.arguments:
            self.arguments.append(name)
        place = self._entry.gep(self._entry.function.args[0], [INTEGER(self.arguments.index(name))])
        value = self._entry.load(place)
        if points_to is None:
            return value
        return self._entry.inttoptr(value, _TYPES[points_to].as_pointer())

    def scratch(self, doubles: int) -> Operand:
        """Return a pointer to memory of the code's own. A piece that could overflow the stack lies in "scratch"."""
        if doubles > MOST_ON_STACK:
            self.scratch_size += doubles
            return self.at(self.argument("scratch", float), self.scratch_size - doubles)
        memory = self._entry.alloca(DOUBLE, doubles)
        memory.align = 8 * self.width
        return memory

    def cell(self, value: Operand) -> Operand:
        """Return a variable that starts at `value`, for `read` and `write`. LLVM keeps it in registers."""
        cell = self._entry.alloca(value.type)
        self.write(cell, value)
        return cell

    def at(self, pointer: Operand, index: Operand | int, stride: Operand | int = 1) -> Operand:
        """Return `pointer + index * stride`."""
        return self._builder.gep(pointer, [self._builder.mul(_integer(index), _integer(stride))], inbounds=True)

    def integer(self, op: str, left: Operand | int, right: Operand | int) -> Operand:
        """Apply LLVM's "add", "sub", "mul", "udiv" or "urem" to two integers."""
        return getattr(self._builder, op)(_integer(left), _integer(right))

    def is_set(self, value: Operand) -> Operand:
        """Return the condition that an integer or a byte is not 0."""
        return self._builder.icmp_signed("!=", value, value.type(0))

    def is_below(self, value: Operand, limit: Operand) -> Operand:
        """Return the condition that one integer is less than another."""
        return self._builder.icmp_signed("<", value, limit)

    def exceeds(self, value: Operand, number: float) -> Operand:
        """Return the condition that a double is above a number."""
        return self._builder.fcmp_ordered(">", value, DOUBLE(number))

    def whole(self, value: Operand | int) -> Operand:
        """Return a count, a byte or a condition as an integer."""
        return self._builder.zext(_integer(value), INTEGER)

    def as_number(self, value: Operand) -> Operand:
        """Return an integer or a condition as a double."""
        return self._builder.sitofp(self.whole(value), DOUBLE)

    def select(self, condition: Operand | None, chosen: Operand, otherwise: Operand) -> Operand:
        """Choose without a branch. The condition None always holds."""
        if condition is None:
            return chosen
        if chosen.type != otherwise.type:
            chosen = self._spread(chosen)
            otherwise = self._spread(otherwise)
        choice = self._builder.select(condition, chosen, otherwise)
        choice.set_metadata("unpredictable", self._module.add_metadata([]))
        return choice

    def read(self, pointer: Operand, lanes: bool = False) -> Operand:
        """Read one value, or a chunk of numbers as doubles."""
        if not lanes:
            return self._builder.load(pointer)
        stored = ir.VectorType(pointer.type.pointee, self.width)
        return self._widen(self._builder.load(self._builder.bitcast(pointer, stored.as_pointer()), align=4))

    def read_before(self, pointer: Operand, first: Operand | int, stop: int) -> Operand:
        """Read the lanes numbered from `first` up to `stop`, and touch no memory beyond. The others are 0."""
        stored = ir.VectorType(pointer.type.pointee, self.width)
        address = self._builder.bitcast(pointer, stored.as_pointer())
        arguments = [address, LANE(4), self.lanes_before(first, stop), stored([0.0] * self.width)]
        name = f"llvm.masked.load.v{self.width}{stored.element.intrinsic_name}.p0"
        return self._widen(self._call(name, stored, arguments))

    def look_up(self, pointer: Operand) -> Operand:
        """Read memory that the code never writes, so that LLVM may move the read or share it."""
        value = self.read(pointer)
        value.set_metadata("invariant.load", self._module.add_metadata([]))
        return value

    def prefetch(self, pointer: Operand) -> None:
        self._call("llvm.prefetch.p0", ir.VoidType(), [pointer, LANE(0), LANE(3), LANE(1)])  # to read, and keep close

    def write(self, pointer: Operand, value: Operand) -> None:
        self._builder.store(value, self._builder.bitcast(pointer, value.type.as_pointer()), align=8)

    def accumulate(self, cell: Operand, value: Operand, op: str = "add") -> None:
        """Combine a value into a cell."""
        self.write(cell, self.apply(op, self.read(cell), value))

    @contextmanager
    def loop(
        self, start: Operand | int, stop: Operand | int, stride: int = 1, unrolled: bool = False
    ) -> Iterator[Operand]:
        """Repeat the code written inside, as `for index in range(start, stop, stride)` would."""
        builder = self._builder
        counter = self.cell(_integer(start))
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = self.read(counter)
        builder.cbranch(builder.icmp_signed("<", index, _integer(stop)), body, done)
        builder.position_at_end(body)
        yield index
        self.write(counter, builder.add(index, INTEGER(stride), flags=["nsw"]))
        # Unrolling an agent's few links, whose count varies, costs more in branches than it saves.
        hint = self._module.add_metadata([f"llvm.loop.unroll.{'full' if unrolled else 'runtime.disable'}"])
        hints = ir.MDValue(self._module, [], name=str(len(self._module.metadata)))
        hints.operands = (hints, hint)
        builder.branch(test).set_metadata("llvm.loop", hints)
        builder.position_at_end(done)

    def branch(self, condition: Operand, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Write the two arms of an `if`."""
        with self._builder.if_else(condition) as arms:
            for arm, write in zip(arms, (then, otherwise), strict=True):
                with arm:
                    write()

    def number(self, value: float, lanes: bool = False) -> Operand:
        """Return a constant, alone or in every lane."""
        return self._lanes([value] * self.width) if lanes else DOUBLE(value)

    def apply(self, op: str, *values: Operand) -> Operand:
        """Apply the element-wise NumPy function of this name. Scalars spread over the lanes."""
        builder = self._builder
        if any(value.type == self._lanes for value in values):
            values = tuple(map(self._spread, values))
        kind = values[0].type
        zero, one = (self.number(number, kind != DOUBLE) for number in (0.0, 1.0))
        if op in _INSTRUCTIONS:
            return getattr(builder, _INSTRUCTIONS[op])(*values, flags=["contract"])
        if op == "negative":
            return builder.fneg(*values)
        if op in _COMPARISONS:
            return builder.select(builder.fcmp_ordered(_COMPARISONS[op], *values), one, zero)
        if op == "not_equal":
            return builder.select(builder.fcmp_unordered("!=", *values), one, zero)
        if op == "where":
            return builder.select(builder.fcmp_unordered("!=", values[0], zero), *values[1:])
        if op in ("maximum", "minimum"):  # as in NumPy, a NaN on either side wins
            left, right = values
            better = builder.select(builder.fcmp_ordered(">" if op == "maximum" else "<", left, right), left, right)
            return builder.select(builder.fcmp_unordered("uno", left, left), left, better)
        if op == "sign":
            negative = builder.select(builder.fcmp_ordered("<", values[0], zero), builder.fneg(one), values[0])
            return builder.select(builder.fcmp_ordered(">", values[0], zero), one, negative)
        if op in _INTRINSICS:
            return self._call(f"llvm.{_INTRINSICS[op]}.{'' if kind == DOUBLE else f'v{self.width}'}f64", kind, values)
        return self._from_c_library("pow" if op == "power" else op.replace("arc", "a"), values)

    def ordered(self, left: Operand, right: Operand) -> tuple[Operand, Operand]:
        """Return the smaller and the larger of two values that are not NaN."""
        less, greater = (self._builder.fcmp_ordered(sign, left, right) for sign in "<>")
        return self._builder.select(less, left, right), self._builder.select(greater, left, right)

    def lanes_before(self, first: Operand | int, stop: Operand | int) -> Operand:
        """Number the lanes from `first`, and return the condition that each comes before `stop`."""
        numbers = ir.VectorType(INTEGER, self.width)(list(range(self.width)))
        return self._builder.icmp_signed("<", numbers, self._spread(self.integer("sub", stop, first)))

    def largest(self, value: Operand) -> Operand:
        """Return the largest of the lanes, or NaN if one is."""
        return self._call(f"llvm.vector.reduce.fmaximum.v{self.width}f64", DOUBLE, [value])

    def total(self, value: Operand) -> Operand:
        """Return the sum of the lanes."""
        name = f"llvm.vector.reduce.fadd.v{self.width}f64"
        return self._call(name, DOUBLE, [DOUBLE(-0.0), value], fastmath=["reassoc"])

    def compile(self) -> Callable[[int], None]:
        """Return the machine code as a function of the arguments' address. It runs without the interpreter's lock."""
        self._entry.branch(self._body)
        self._builder.ret_void()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            cpu=binding.get_host_cpu_name(), features=_FEATURES.flatten(), opt=3, jit=True
        )
        module = binding.parse_assembly(str(self._module))
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = False
        passes = binding.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("run"))
        vars(function)["engine"] = engine  # the code lives only as long as its engine
        return function

    def _widen(self, chunk: Operand) -> Operand:
        return chunk if chunk.type == self._lanes else self._builder.fpext(chunk, self._lanes)

    def _spread(self, value: Operand) -> Operand:
        if isinstance(value.type, ir.VectorType):
            return value
        first = self._builder.insert_element(ir.VectorType(value.type, self.width)(ir.Undefined), value, LANE(0))
        return self._builder.shuffle_vector(first, first, ir.VectorType(LANE, self.width)([0] * self.width))

    def _from_c_library(self, name: str, values: tuple[Operand, ...]) -> Operand:
        if values[0].type == DOUBLE:
            return self._call(name, DOUBLE, values)
        result = self.number(0.0, lanes=True)
        for lane in map(LANE, range(self.width)):
            entry = self._call(name, DOUBLE, [self._builder.extract_element(value, lane) for value in values])
            result = self._builder.insert_element(result, entry, lane)
        return result

    def _call(self, name: str, returns: ir.Type, values: Sequence[Operand], **options: list[str]) -> Operand:
        kind = ir.FunctionType(returns, [value.type for value in values])
        function = self._module.globals.get(name) or ir.Function(self._module, kind, name)
        return self._builder.call(function, values, **options)


def _integer(value: Operand | int) -> Operand:
    return INTEGER(value) if isinstance(value, int) else value
