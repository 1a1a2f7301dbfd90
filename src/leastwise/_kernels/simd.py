"""A vector of four float64 lanes for numba kernels, with +, −, × and /.

LLVM vectorises a sum only under `fastmath`, which would also break double-double arithmetic and hide
NaN. These intrinsics spell the vectors out, and LLVM maps them to whatever the processor has.
"""

import operator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 4

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)
_BYTES = ir.IntType(8).as_pointer()


class _Lanes(types.Type):  # type: ignore[misc]
    pass


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _Lanes("lanes")


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _Lanes, _Lanes)(
        lambda _, builder, __, args: getattr(builder, instruction)(*args)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.iadd, "fadd")
_define(operator.isub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
type_callable(operator.neg)(lambda _: lambda a: _lanes if a == _lanes else None)
lower_builtin(operator.neg, _Lanes)(lambda _, builder, __, args: builder.fneg(*args))


def _call(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(
        builder.module.globals.get(name) or ir.Function(builder.module, signature, name), arguments
    )


def _address(context: Any, builder: Any, array_type: Any, array: Any, indices: Any) -> Any:
    if isinstance(array_type, types.CPointer):
        return builder.gep(array, indices[-1:])
    view = context.make_array(array_type)(context, builder, array)
    if array_type.layout == "C":
        offset = indices[0]
        for axis, index in enumerate(indices[1:], start=1):
            offset = builder.add(builder.mul(offset, builder.extract_value(view.shape, axis)), index)
        return builder.gep(view.data, [offset])
    steps = (
        builder.mul(builder.extract_value(view.strides, axis), index) for axis, index in enumerate(indices)
    )
    return builder.bitcast(
        builder.gep(builder.bitcast(view.data, _BYTES), [reduce(builder.add, steps)]), view.data.type
    )


def _variable(builder: Any, value: Any) -> Any:
    """A place on the stack that holds a value. Made on entry, it ends up in a register."""
    with builder.goto_entry_block():
        place = builder.alloca(value.type)
    builder.store(value, place)
    return place


def _join(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.Constant(_VECTOR, None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _INT32(lane))
    return vector


def _strided(context: Any, builder: Any, array_type: Any, args: Any, count: Any = None) -> Any:
    """Load lanes along a matrix row. Lanes from `count` on, if given, are zero and touch no data."""
    stride = builder.extract_value(context.make_array(array_type)(context, builder, args[0]).strides, 1)
    address = _address(context, builder, array_type, args[0], args[1:])
    scalars = []
    for lane in range(LANES):
        source = address
        if count is not None:
            zero = _variable(builder, ir.DoubleType()(0.0))
            source = builder.select(builder.icmp_signed(">", count, count.type(lane)), address, zero)
        scalars.append(builder.load(source, align=1))
        address = builder.bitcast(builder.gep(builder.bitcast(address, _BYTES), [stride]), address.type)
    return _join(builder, scalars)


@intrinsic
def splat(typer: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _lanes(types.float64), lambda context, builder, _, args: _join(builder, [args[0]] * LANES)


@intrinsic
def lanes(typer: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return _lanes(*[types.float64] * LANES), lambda context, builder, _, args: _join(builder, args)


@intrinsic
def load(typer: Any, array: Any, row: Any, at: Any) -> Any:
    """`array[row, at : at + LANES]` of a contiguous matrix."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1:])
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return _lanes(array, types.intp, types.intp), emit


@intrinsic
def store(typer: Any, array: Any, row: Any, at: Any, value: Any) -> Any:
    """`array[row, at : at + LANES] = value` in a contiguous matrix."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1:3])
        builder.store(args[3], builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return types.none(array, types.intp, types.intp, _lanes), emit


@intrinsic
def gather(typer: Any, array: Any, row: Any, at: Any) -> Any:
    """`array[row, at : at + LANES]` of a matrix with any strides."""
    signature = _lanes(array, types.intp, types.intp)
    return signature, lambda context, builder, _, args: _strided(context, builder, array, args)


@intrinsic
def gather_padded(typer: Any, array: Any, row: Any, at: Any) -> Any:
    """Like `gather`, with zeros past the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        length = builder.extract_value(context.make_array(array)(context, builder, args[0]).shape, 1)
        count = builder.sub(length, args[2])
        result = _variable(builder, ir.Constant(_VECTOR, None))
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, short):
            with whole:
                builder.store(_strided(context, builder, array, args), result)
            with short, builder.if_then(builder.icmp_signed(">", count, count.type(0))):
                builder.store(_strided(context, builder, array, args, count), result)
        return builder.load(result)

    return _lanes(array, types.intp, types.intp), emit


def _emit_prefetch(context: Any, builder: Any, signature: Any, args: Any) -> None:
    address = builder.bitcast(_address(context, builder, signature.args[0], args[0], args[1:]), _BYTES)
    read, second_level, data = _INT32(0), _INT32(2), _INT32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, second_level, data])


@intrinsic
def prefetch(typer: Any, array: Any, row: Any, at: Any) -> Any:
    """Ask for `array[row, at]` to be brought into cache. Harmless out of bounds."""
    return types.none(array, types.intp, types.intp), _emit_prefetch


@intrinsic
def prefetch_entry(typer: Any, vector: Any, at: Any) -> Any:
    """The same for `vector[at]`."""
    return types.none(vector, types.intp), _emit_prefetch


@intrinsic
def pointer_to(typer: Any, address: Any) -> Any:
    """The float64 values from an address on. To `load` and `prefetch` they are a matrix of one row."""
    pointer = ir.DoubleType().as_pointer()
    return types.CPointer(types.float64)(types.int64), lambda _, builder, __, args: builder.inttoptr(
        *args, pointer
    )


def _multiply_add(instruction: str, kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        suffix = f"v{LANES}f64" if kind == _lanes else "f64"
        return _call(builder, f"llvm.{instruction}.{suffix}", args[0].type, args)

    return kind(kind, kind, kind), emit


@intrinsic
def fma(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with a single rounding, on lanes or scalars. Slow without hardware for it."""
    return _multiply_add("fma", a)


@intrinsic
def times_plus(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` on lanes or scalars, fused only where that is faster."""
    return _multiply_add("fmuladd", a)


def _choice(comparison: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *args), *args)

    return _lanes(_lanes, _lanes), emit


@intrinsic
def lesser(typer: Any, a: Any, b: Any) -> Any:
    """Lane by lane. It is `b` where either is NaN."""
    return _choice("<")


@intrinsic
def greater(typer: Any, a: Any, b: Any) -> Any:
    return _choice(">")


@intrinsic
def at_most(typer: Any, a: Any, b: Any) -> Any:
    """Lane by lane, 1 where a ≤ b, and else 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered("<=", *args), _VECTOR)

    return _lanes(_lanes, _lanes), emit


def _each(instruction: str) -> Any:
    name = f"llvm.{instruction}.v{LANES}f64"
    return _lanes(_lanes), lambda context, builder, _, args: _call(builder, name, _VECTOR, args)


@intrinsic
def absolute(typer: Any, a: Any) -> Any:
    return _each("fabs")


@intrinsic
def root(typer: Any, a: Any) -> Any:
    return _each("sqrt")


@intrinsic
def total(typer: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return reduce(builder.fadd, (builder.extract_element(args[0], _INT32(lane)) for lane in range(LANES)))

    return types.float64(_lanes), emit


@intrinsic
def totals(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """The sums of three vectors, as the lanes (Σa, Σb, Σc, 0)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(x: Any, y: Any, *picks: list[int]) -> Any:
            masks = [ir.Constant(ir.VectorType(_INT32, LANES), pick) for pick in picks]
            return builder.fadd(*(builder.shuffle_vector(x, y, mask) for mask in masks))

        pairs = [args[:2], [args[2], ir.Constant(_VECTOR, None)]]
        first, second = (fold(x, y, [0, 4, 2, 6], [1, 5, 3, 7]) for x, y in pairs)
        return fold(first, second, [0, 1, 6, 7], [2, 3, 4, 5])

    return _lanes(_lanes, _lanes, _lanes), emit
