"""Small float arrays that live in vector registers, for Numba kernels.

A `Tile` is a type with a fixed shape. Its last axis is an LLVM vector and the others are unrolled, so
`Tile(4, LANES)` is four registers. Tiles broadcast as NumPy arrays do, and numbers broadcast to tiles:

    total = full(Tile(4, LANES), 0)
    total = fma(load(Tile(4, 1), weights, (k, 0), (1,)), load(Tile(LANES), pixels, (k, x), ()), total)

Make the types outside the kernel, as globals or in a factory. This is the only file that touches llvmlite.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic, models, overload, register_model

Vector = Any  # a value of some `Tile` type, inside a kernel

INT = ir.IntType(32)


def _detect_register_file() -> tuple[int, int]:
    """Floats in a vector register, and the number of registers, on the CPU that Numba compiles for."""
    configured = numba.config.CPU_FEATURES
    features = (codegen.get_host_cpu_features() if configured is None else configured).split(",")
    if "+avx512f" in features:
        return 16, 32
    if "+avx2" in features or "+avx" in features:
        return 8, 16
    return 4, 16 if "+sse2" in features else 32


LANES, REGISTERS = _detect_register_file()


class Tile(types.Type):
    """The type of a block of floats held in registers. Tiles that meet in an operation have the same `bits`."""

    def __init__(self, *shape: int, bits: int = 32) -> None:
        self.shape, self.bits = shape, bits
        super().__init__(f"Tile{shape}f{bits}")

    def with_shape(self, *shape: int) -> Tile:
        return Tile(*shape, bits=self.bits)

    @property
    def scalar(self) -> Any:
        return types.float32 if self.bits == 32 else types.float64

    @property
    def vector(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.bits == 32 else ir.DoubleType(), self.shape[-1])

    @property
    def rows(self) -> list[tuple[int, ...]]:
        return list(np.ndindex(self.shape[:-1]))


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.vector, len(tile.rows)))


def _splat_scalar(builder: Any, scalar: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(INT, width)(None))


def _broadcast_vectors(context: Any, builder: Any, value: Any, kind: Any, tile: Tile) -> list[Any]:
    """The vectors of a tile or a number, broadcast to the shape of `tile`."""
    width = tile.shape[-1]
    if not isinstance(kind, Tile):
        return [_splat_scalar(builder, context.cast(builder, value, kind, tile.scalar), width)] * len(tile.rows)
    vectors = cgutils.unpack_tuple(builder, value, len(kind.rows))
    if kind.shape[-1] != width:
        vectors = [_splat_scalar(builder, builder.extract_element(vector, INT(0)), width) for vector in vectors]
    order = np.broadcast_to(np.arange(len(vectors)).reshape(kind.shape[:-1]), tile.shape[:-1])
    return [vectors[index] for index in order.flat]


def _call_function(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=flags)


def _bind_llvm_intrinsic(name: str) -> Callable[..., Any]:
    return lambda builder, first, *rest: _call_function(
        builder, f"llvm.{name}.v{first.type.count}{first.type.element.intrinsic_name}", first.type, first, *rest
    )


def _build_elementwise(emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    tiles = [kind for kind in kinds if isinstance(kind, Tile)]
    tile = tiles[0].with_shape(*np.broadcast_shapes(*(kind.shape for kind in tiles)))

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        operands = [_broadcast_vectors(context, builder, *pair, tile) for pair in zip(values, kinds, strict=True)]
        return cgutils.pack_array(builder, [emit(builder, *row) for row in zip(*operands, strict=True)])

    return tile(*kinds), generate_code


def _select_greater(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), if_true, if_false)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return _build_elementwise(_bind_llvm_intrinsic("fmuladd"), a, b, c)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """if_true if a > b else if_false"""
    return _build_elementwise(_select_greater, a, b, if_true, if_false)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _build_elementwise(lambda builder, x, y: _select_greater(builder, x, y, x, y), a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _build_elementwise(lambda builder, x, y: _select_greater(builder, y, x, x, y), a, b)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _build_elementwise(_bind_llvm_intrinsic("fabs"), a)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _build_elementwise(_bind_llvm_intrinsic("sqrt"), a)


@intrinsic
def power(_: Any, a: Any, exponent: Any) -> Any:
    """a ** exponent, a lane at a time: far slower than `sqrt`."""
    return _build_elementwise(_bind_llvm_intrinsic("pow"), a, exponent)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply_operator(_: Any, a: Any, b: Any) -> Any:
        return _build_elementwise(lambda builder, x, y: getattr(builder, instruction)(x, y), a, b)

    @overload(symbol, jit_options={"forceinline": True}, strict=False)
    def resolve_overload(a: Any, b: Any) -> Any:
        return (lambda a, b: apply_operator(a, b)) if isinstance(a, Tile) or isinstance(b, Tile) else None


for _symbol, _instruction in {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define_operator(_symbol, _instruction)


@intrinsic
def full(_: Any, shape: Any, value: Any) -> Any:
    """A tile of type `shape` with `value` in every lane."""
    tile = shape.instance_type

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, _broadcast_vectors(context, builder, values[1], value, tile))

    return tile(shape, value), generate_code


def _build_slices(tile: Tile, part: Tile, starts: range) -> tuple[Any, Callable[..., Any]]:
    """A tuple of tiles of type `part`, made of the vectors from each of `starts` on."""
    result = types.containers.UniTuple(part, len(starts))

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vectors = _broadcast_vectors(context, builder, values[-1], tile, tile)
        slices = [cgutils.pack_array(builder, vectors[start : start + len(part.rows)]) for start in starts]
        return context.make_tuple(builder, result, slices)

    return result, generate_code


@intrinsic
def unstack(_: Any, tile: Any) -> Any:
    """The tuple of a tile's slices along its first axis."""
    part = tile.with_shape(*tile.shape[1:])
    result, generate_code = _build_slices(tile, part, range(0, len(tile.rows), len(part.rows)))
    return result(tile), generate_code


@intrinsic
def slide_window(_: Any, shape: Any, tile: Any) -> Any:
    """The tuple of all runs of a tile's vectors that have the type `shape`."""
    part = shape.instance_type
    result, generate_code = _build_slices(tile, part, range(len(tile.rows) - len(part.rows) + 1))
    return result(shape, tile), generate_code


def build_linear_map(matrix: np.ndarray, axis: int) -> Any:
    """Build an intrinsic that multiplies `axis` of a tile, which is not its last, by the constant `matrix`.

    result[..., i, ...] = sum over j of matrix[i, j] * tile[..., j, ...]. Zero coefficients emit no instruction.
    """

    @intrinsic
    def apply_map(_: Any, tile: Any) -> Any:
        result = tile.with_shape(*tile.shape[:axis], len(matrix), *tile.shape[axis + 1 :])

        def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
            inputs = dict(zip(tile.rows, _broadcast_vectors(context, builder, values[0], tile, tile), strict=True))
            outputs = []
            for row in result.rows:
                coefficients, total = matrix[row[axis]], None
                for column in sorted(np.flatnonzero(coefficients), key=lambda column: coefficients[column] != 1):
                    vector = inputs[*row[:axis], column, *row[axis + 1 :]]
                    factor = tile.vector([float(np.float32(coefficients[column]))] * tile.shape[-1])
                    term = builder.fmul(vector, factor, flags=("contract",))
                    total = term if total is None else builder.fadd(total, term, flags=("contract",))
                outputs.append(total)
            return cgutils.pack_array(builder, outputs)

        return result(tile), generate_code

    return apply_map


def _build_reduction(tile: Tile, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """Fold a one-vector tile in halves, so that the order of operations is the same wherever it is used."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (vector,) = _broadcast_vectors(context, builder, values[0], tile, tile)
        while (half := vector.type.count // 2) > 0:
            picks = [ir.VectorType(INT, half)(list(range(start, start + half))) for start in (0, half)]
            vector = emit(builder, *(builder.shuffle_vector(vector, vector, pick) for pick in picks))
        return builder.extract_element(vector, INT(0))

    return tile.scalar(tile), generate_code


@intrinsic
def lane_sum(_: Any, tile: Any) -> Any:
    return _build_reduction(tile, lambda builder, x, y: builder.fadd(x, y))


@intrinsic
def lane_max(_: Any, tile: Any) -> Any:
    return _build_reduction(tile, lambda builder, x, y: _select_greater(builder, x, y, x, y))


def _compute_pointers(context: Any, builder: Any, tile: Tile, kinds: Any, values: Any) -> list[Any]:
    """Address each vector of a tile, from (array, index) or (array, index, steps)."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index, *steps = (
        [context.cast(builder, *pair, types.intp) for pair in zip(cgutils.unpack_tuple(builder, v), k, strict=True)]
        for k, v in zip(kinds[1:], values[1:], strict=True)
    )
    checked = context.enable_boundscheck
    first = cgutils.get_item_pointer(context, builder, kinds[0], array, index, boundscheck=checked)
    vector = ir.VectorType(context.get_data_type(kinds[0].dtype), tile.shape[-1])
    pointers = []
    for row in tile.rows:
        pointer = first
        for position, step in zip(row, steps[0] if steps else (), strict=True):
            pointer = builder.gep(pointer, [builder.mul(step, step.type(position))])
        pointers.append((builder.bitcast(pointer, vector.as_pointer()), vector))
    return pointers


@intrinsic
def load(_: Any, shape: Any, array: Any, index: Any, steps: Any) -> Any:
    """Read a tile from `array[index]` on, converting integers.

    Lanes are neighbours in memory. `steps` gives the distance, in elements, along each other axis of the tile.
    """
    tile = shape.instance_type

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _compute_pointers(context, builder, tile, signature.args[1:], values[1:])
        vectors = [builder.load(pointer, align=1, typ=vector) for pointer, vector in pointers]
        if array.dtype != tile.scalar:
            convert = builder.sitofp if array.dtype.signed else builder.uitofp
            vectors = [convert(vector, tile.vector) for vector in vectors]
        return cgutils.pack_array(builder, vectors)

    return tile(shape, array, index, steps), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, steps: Any, tile: Any) -> Any:
    """Write a tile where `load` would read it. An integer array gets the values truncated."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = _compute_pointers(context, builder, tile, signature.args[:3], values[:3])
        for (pointer, kind), vector in zip(
            pointers, _broadcast_vectors(context, builder, values[3], tile, tile), strict=True
        ):
            if array.dtype != tile.scalar:
                vector = builder.trunc(builder.fptosi(vector, ir.VectorType(INT, kind.count)), kind)
            builder.store(vector, pointer, align=1)

    return types.void(array, index, steps, tile), generate_code


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, tile: Any) -> Any:
    """Write at most `count` lanes of a one-vector tile to a float32 array."""
    width = tile.shape[-1]

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        ((pointer, _),) = _compute_pointers(context, builder, tile, signature.args[:2], values[:2])
        (vector,) = _broadcast_vectors(context, builder, values[3], tile, tile)
        lane_count = context.cast(builder, values[2], count, types.int32)
        with builder.if_else(builder.icmp_signed(">=", lane_count, INT(width))) as (all_lanes, leading_lanes):
            with all_lanes:  # a masked store takes ten times as long on AMD's AVX2
                builder.store(vector, pointer, align=1)
            with leading_lanes:
                lane_indices = ir.VectorType(INT, width)(list(range(width)))
                mask = builder.icmp_signed("<", lane_indices, _splat_scalar(builder, lane_count, width))
                _call_function(
                    builder, f"llvm.masked.store.v{width}f32.p0", ir.VoidType(), vector, pointer, INT(4), mask
                )

    return types.void(array, index, count, tile), generate_code
