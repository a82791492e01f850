"""A number type for Numba that is two SIMD registers wide, so that code written for one pixel runs on many.

Operations also apply to each member of a tuple, which keeps a block of sums in registers as no loop over an array does.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model
from numba.np.arrayobj import load_item, populate_array, store_item

_CHOSEN = vars(config)["CPU_FEATURES"]  # by the NUMBA_CPU_* variables
_FEATURES = (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
LANES = 32 if "+avx512f" in _FEATURES else 16 if "+avx" in _FEATURES else 8
SUMS = 6 if "+sse2" in _FEATURES and "+avx512f" not in _FEATURES else 12
"""How many such numbers fill three quarters of the registers."""

intrinsic: Any = extending.intrinsic  # its annotations count the typing context among a caller's arguments

_INT = ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class Lanes(types.Type):
    """32 bits in each lane."""


floats, pairs = Lanes("floats"), Lanes("pairs of bfloat16")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _FLOATS if kind == floats else _WORDS)


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """An array (..., LANES) of float32, or of int32 that hold two bfloat16, without its last axis."""
    result = types.Array(floats if array.dtype == types.float32 else pairs, array.ndim - 1, "A", aligned=False)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old = context.make_array(array)(context, builder, arguments[0])
        new = context.make_array(result)(context, builder)
        shape, strides = (cgutils.unpack_tuple(builder, axes)[:-1] for axes in (old.shape, old.strides))
        populate_array(new, builder.bitcast(old.data, new.data.type), shape, strides, 4 * LANES, None)
        return new._getvalue()

    return result(array), build


def _places(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int, used: bool = True) -> list[Any]:
    array = context.make_array(kind)(context, builder, array)
    indices = (builder.add(start, start.type(offset)) for offset in range(count))
    checked = used and context.enable_boundscheck
    return [cgutils.get_item_pointer(context, builder, kind, array, [index], boundscheck=checked) for index in indices]


@intrinsic(prefer_literal=True)
def take(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """``array[start : start + count]`` as a tuple, for a constant count."""
    result = types.UniTuple(array.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = _places(context, builder, array, arguments[0], arguments[1], result.count)
        return context.make_tuple(builder, result, [load_item(context, builder, array, place) for place in places])

    return result(array, types.intp, count), build


@intrinsic
def put(typing: Any, array: Any, start: Any, block: Any) -> Any:
    """The inverse of ``take``. An array of pairs is indexed as if it were twice as long."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index, values = arguments[1], cgutils.unpack_tuple(builder, arguments[2])
        if array.dtype == pairs:
            index = builder.lshr(index, index.type(1))
            values = [_pair(builder, low, high) for low, high in zip(values[::2], values[1::2], strict=True)]
        for value, place in zip(
            values, _places(context, builder, array, arguments[0], index, len(values)), strict=True
        ):
            store_item(context, builder, array, value, place)

    return types.none(array, types.intp, block), build


@intrinsic
def put_half(typing: Any, array: Any, start: Any, block: Any, second: Any) -> Any:
    """As ``put``, but a pair takes two calls: one that clears its other half, and then the ``second``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = cgutils.unpack_tuple(builder, arguments[2])
        for value, place in zip(
            values, _places(context, builder, array, arguments[0], arguments[1], len(values)), strict=True
        ):
            if array.dtype == pairs:
                first = builder.bitcast(builder.shl(load_item(context, builder, array, place), _WORDS(16)), _FLOATS)
                value = builder.select(arguments[3], _pair(builder, first, value), _pair(builder, value, _FLOATS(0.0)))
            store_item(context, builder, array, value, place)

    return types.none(array, types.intp, block, types.boolean), build


def _pair(builder: Any, first: Any, second: Any) -> Any:
    low, high = (builder.add(builder.bitcast(value, _WORDS), _WORDS(1 << 15)) for value in (first, second))
    return builder.or_(builder.lshr(low, _WORDS(16)), builder.and_(high, _WORDS(-1 << 16)))


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array[index]`` into the cache. Any index is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (place,) = _places(context, builder, array, arguments[0], arguments[1], 1, used=False)
        place = builder.bitcast(place, cgutils.voidptr_t)
        for line in range(0, 4 * LANES, 64):
            _call(builder, ir.VoidType(), "llvm.prefetch.p0", builder.gep(place, [_INT(line)]), *map(_INT, (0, 3, 1)))

    return types.none(array, types.intp), build


@intrinsic(prefer_literal=True)
def repeat(typing: Any, number: Any, count: Any) -> Any:
    """A tuple of constant length, with the number in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.pack_array(builder, [_vector(builder, arguments[0])] * count.literal_value)

    return types.UniTuple(floats, count.literal_value)(number, count), build


@intrinsic
def across(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, half = arguments[0], LANES
        while half := half // 2:
            total = builder.fadd(*(_shuffle(builder, total, total, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(total, _INT(0))

    return types.float32(floats), build


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(list(order)))


def _call(builder: Any, result: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _vector(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    value = builder.fptrunc(value, ir.FloatType()) if value.type == ir.DoubleType() else value
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INT(0))
    return _shuffle(builder, single, single, [0] * LANES)


def _operation(write: Callable[..., Any]) -> Any:
    """A function of up to three values, from one that writes its instructions. A plain number fills every lane."""

    def operation(typing: Any, a: Any, b: Any = None, c: Any = None) -> Any:
        kinds = [types.none if kind is None else kind for kind in (a, b, c)]
        result = pairs if a == pairs else floats  # pairs can be moved between lanes
        count = max(kind.count if isinstance(kind, types.UniTuple) else 0 for kind in kinds)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = [
                cgutils.unpack_tuple(builder, value) if isinstance(kind, types.UniTuple) else [value] * (count or 1)
                for kind, value in zip(kinds, arguments, strict=True)
                if kind != types.none
            ]
            results = [write(builder, *(_vector(builder, v) for v in each)) for each in zip(*operands, strict=True)]
            return cgutils.pack_array(builder, results) if count else results[0]

        return (types.UniTuple(result, count) if count else result)(*kinds), build

    return intrinsic(operation)


@_operation
def spread(builder: Any, number: Any) -> Any:
    return number


add, subtract, multiply = map(_operation, (ir.IRBuilder.fadd, ir.IRBuilder.fsub, ir.IRBuilder.fmul))


@_operation
def maximum(builder: Any, value: Any, least: Any) -> Any:
    """A NaN in ``value`` stays."""
    return builder.select(builder.fcmp_ordered(">", least, value), least, value)


@_operation
def if_positive(builder: Any, test: Any, value: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, _FLOATS(0.0)), value, otherwise)


@_operation
def from_left(builder: Any, value: Any) -> Any:
    """Each lane takes the value of the one before it."""
    return _shuffle(builder, value, value, [0, *range(LANES - 1)])


@_operation
def from_right(builder: Any, value: Any) -> Any:
    return _shuffle(builder, value, value, [*range(1, LANES), LANES - 1])


@_operation
def add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """``total + a * b``. For pairs, both products are added."""
    fused = f"llvm.fmuladd.v{LANES}f32"
    if a.type == _FLOATS:
        return _call(builder, _FLOATS, fused, a, b, total)
    if "+avx512bf16" not in _FEATURES:
        for half in (lambda pair: builder.shl(pair, _WORDS(16)), lambda pair: builder.and_(pair, _WORDS(-1 << 16))):
            total = _call(builder, _FLOATS, fused, *(builder.bitcast(half(pair), _FLOATS) for pair in (a, b)), total)
        return total
    halves = [[_shuffle(builder, v, v, range(start, start + 16)) for v in (total, a, b)] for start in (0, 16)]
    low, high = (_call(builder, half[0].type, "llvm.x86.avx512bf16.dpbf16ps.512", *half) for half in halves)
    return _shuffle(builder, low, high, range(LANES))
