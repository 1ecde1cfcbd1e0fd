"""A vector of `LANE_COUNT` float32 values, for numba kernels that must keep sums in registers.

Vectors support ``+``, ``-``, ``*`` and ``/``, with each other and with scalars. LLVM maps them to
the registers of the host. All lanes run the same instructions, so a result does not depend on its
lane. The functions here can be called only from kernels, and they check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 16
_VECTOR_IR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INDEX_IR = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR_IR)


_VECTOR = _VectorType()
_define_intrinsic: Any = intrinsic  # numba's annotations keep the typing context as an argument


def _shuffle_lanes(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX_IR, LANE_COUNT)(lanes))


def _convert_to_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _VECTOR:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    vector = builder.insert_element(_VECTOR_IR(None), scalar, _INDEX_IR(0))
    return _shuffle_lanes(builder, vector, vector, [0] * LANE_COUNT)


def _define_operation(emit: Callable[..., Any], result_type: Any = _VECTOR) -> Any:
    """Define a function of vectors or scalars, whose instructions ``emit(builder, ...)`` adds."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_convert_to_vector(context, builder, *pair) for pair in pairs))

    definitions = [
        lambda _, a: (result_type(a), generate_code),
        lambda _, a, b: (result_type(a, b), generate_code),
        lambda _, a, b, c: (result_type(a, b, c), generate_code),
    ]
    return _define_intrinsic(definitions[emit.__code__.co_argcount - 2])


def _call_llvm(builder: Any, name: str, *vectors: Any, flags: tuple[str, ...] = ()) -> Any:
    function_type = ir.FunctionType(_VECTOR_IR, [_VECTOR_IR] * len(vectors))
    name = f"llvm.{name}.v{LANE_COUNT}f32"
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, vectors, fastmath=flags)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    # A comparison and a selection would compile to a masked store, which is slow on AMD.
    return _call_llvm(builder, "minnum", a, b, flags=("nnan",))


def _emit_lowest(builder: Any, vector: Any) -> Any:
    for bit in reversed(range(LANE_COUNT.bit_length() - 1)):
        partners = [lane ^ 1 << bit for lane in range(LANE_COUNT)]
        vector = _emit_minimum(builder, vector, _shuffle_lanes(builder, vector, vector, partners))
    return builder.extract_element(vector, _INDEX_IR(0))


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_insertion(builder: Any, vector: Any, key: Any) -> Any:
    shifted = _shuffle_lanes(builder, vector, key, [LANE_COUNT, *range(LANE_COUNT - 1)])
    return _emit_minimum(builder, vector, _emit_maximum(builder, shifted, key))


broadcast = _define_operation(lambda builder, a: a)
sqrt = _define_operation(lambda builder, a: _call_llvm(builder, "sqrt", a))
absolute = _define_operation(lambda builder, a: _call_llvm(builder, "fabs", a))
maximum = _define_operation(_emit_maximum)
# 1 where the lanes are equal, and 0 elsewhere.
compare_equal = _define_operation(
    lambda builder, a, b: builder.select(
        builder.fcmp_ordered("==", a, b), _VECTOR_IR([1.0] * LANE_COUNT), _VECTOR_IR(None)
    )
)
# Replaces the lanes of a vector that equal the second argument by the third.
replace_value = _define_operation(
    lambda builder, a, old, new: builder.select(builder.fcmp_ordered("==", a, old), new, a)
)
# The smallest lane, as a scalar.
find_minimum = _define_operation(_emit_lowest, types.float32)
# The index of the lowest set bit of an integer.
find_lowest_bit: Any = trailing_zeros
# Inserts a scalar into an ascending vector, whose last lane is dropped.
insert_sorted = _define_operation(_emit_insertion)


def _overload_operator(instruction: str, *operators: Callable[..., Any]) -> None:
    operation = _define_operation(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    for function in operators:
        overload(function)(
            lambda a, b: (lambda a, b: operation(a, b)) if _VECTOR in (a, b) else None
        )


_overload_operator("fadd", operator.add, operator.iadd)
_overload_operator("fsub", operator.sub, operator.isub)
_overload_operator("fmul", operator.mul, operator.imul)
_overload_operator("fdiv", operator.truediv)


def _get_pointer(
    context: Any, builder: Any, signature: Any, values: Any, vector_type: Any = _VECTOR_IR
) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    pairs = zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    indices = [context.cast(builder, *pair, types.intp) for pair in pairs]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, vector_type.as_pointer())


def _is_addressable(array: Any, index: Any, dtype: Any = types.float32) -> bool:
    return array.dtype == dtype and array.layout == "C" and array.ndim == len(index)


@_define_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read a vector from a C-contiguous float32 `array`, starting at the tuple `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, values), align=4)

    return (_VECTOR(array, index), generate_code) if _is_addressable(array, index) else None


@_define_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to a C-contiguous float32 `array`, starting at the tuple `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_pointer(context, builder, signature, values), align=4)

    signature = types.none(array, index, _VECTOR)
    return (signature, generate_code) if _is_addressable(array, index) else None


@_define_intrinsic
def load_sign_bits(_: Any, array: Any, index: Any) -> Any:
    """Read `LANE_COUNT` elements of an int32 `array`, and set a bit for each negative one."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = ir.VectorType(_INDEX_IR, LANE_COUNT)
        pointer = _get_pointer(context, builder, signature, values, vector_type)
        is_negative = builder.icmp_signed("<", builder.load(pointer, align=4), vector_type(None))
        return builder.zext(builder.bitcast(is_negative, ir.IntType(LANE_COUNT)), ir.IntType(64))

    is_valid = _is_addressable(array, index, types.int32)
    return (types.int64(array, index), generate_code) if is_valid else None
