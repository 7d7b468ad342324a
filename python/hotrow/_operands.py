"""Turns the ways of writing a pull or push into what the library takes."""

from collections.abc import Iterable, Mapping
from typing import Any

from hotrow import _arguments, _native
from hotrow._tensors import BorrowedTensors, require_shape
from hotrow.errors import InvalidArgument
from hotrow.table import Bags, Gradient, Lookup, Table
from hotrow.variable import Variable, VariableGradient

# A mapping gives each table keys, or (keys, bags).
Lookups = Mapping[Table, Any] | Iterable[Lookup]
# A mapping gives each table (keys, rows[, bags]), and each variable values or (ids, rows).
Gradients = Mapping[Any, Any] | Iterable[Gradient | VariableGradient]

_Tensor = _native.Tensor
_BagsEntry = tuple[_Tensor, str, _Tensor | None]
_TableEntry = tuple[_native.Table, _Tensor, _Tensor, _BagsEntry | None, float | None]
_VariableEntry = tuple[_native.Variable, _Tensor, _Tensor | None, float | None]


def borrow_lookups(borrowed: BorrowedTensors, lookups: Lookups) -> tuple[Any, list[_TableEntry]]:
    """Returns the output tensors, in a dict if the lookups came in one, and the native entries."""
    if isinstance(lookups, Mapping):
        rows, entries = borrow_lookups(borrowed, [_lookup(*each) for each in lookups.items()])
        return dict(zip(lookups, rows, strict=True)), entries
    rows, entries = [], []
    for lookup in _each(lookups, (Lookup,)):
        table = lookup.table
        keys, bags, shape = _borrow_keys(borrowed, lookup)
        what = table._about("out")
        out, native = borrowed.output(lookup.out, lookup.keys, shape, "float32", what, strided=True)
        rows.append(out)
        entries.append((table._native, keys, native, bags, None))
    return rows, entries


def borrow_gradients(
    borrowed: BorrowedTensors, gradients: Gradients, lr: float | None
) -> tuple[list[_TableEntry], list[_VariableEntry]]:
    if isinstance(gradients, Mapping):
        gradients = [_gradient(*each) for each in gradients.items()]
    tables, variables = [], []
    for gradient in _each(gradients, (Gradient, VariableGradient)):
        rate = lr if gradient.lr is None else gradient.lr
        rate = None if rate is None else _arguments.rate(rate)
        if isinstance(gradient, Gradient):
            tables.append((*_borrow_table_gradient(borrowed, gradient), rate))
        else:
            variables.append((*_borrow_variable_gradient(borrowed, gradient), rate))
    return tables, variables


def _each(items: Any, types: tuple[type, ...]) -> list[Any]:
    listed = list(items) if isinstance(items, Iterable) else [None]
    if not all(isinstance(item, types) for item in listed):
        names = " or ".join(each.__name__ for each in types)
        raise InvalidArgument(f"this call takes a dict by table, or a list of {names} objects")
    return listed


def _lookup(table: Table, value: Any) -> Lookup:
    has_bags = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Bags)
    return Lookup(table, *value) if has_bags else Lookup(table, value)


def _gradient(target: Any, value: Any) -> Gradient | VariableGradient:
    if isinstance(target, Variable):
        has_ids = isinstance(value, tuple) and len(value) == 2
        return VariableGradient(target, *(value[::-1] if has_ids else [value]))
    if not isinstance(value, tuple | list) or len(value) not in (2, 3):
        raise InvalidArgument(f"the gradient of {target!r} must be (keys, rows[, bags])")
    return Gradient(target, *value)


def _borrow_keys(
    borrowed: BorrowedTensors, operand: Lookup | Gradient
) -> tuple[_Tensor, _BagsEntry | None, tuple[int, ...]]:
    """Returns the keys, their bags, and the shape that their rows must have."""
    table, bags = operand.table, operand.bags
    if not isinstance(table, Table):
        raise InvalidArgument(f"{table!r} is not a table; make one with client.table()")
    keys = borrowed.input(operand.keys, "int64", table._about("keys"))
    if bags is None:
        return keys, None, (*keys.shape, table.dim)
    if not isinstance(bags, Bags):
        raise InvalidArgument(table._about(f"bags must be hotrow.Bags, not {type(bags).__name__}"))
    offsets = borrowed.input(bags.offsets, "int64", table._about("offsets"))
    if len(keys.shape) != 1 or len(offsets.shape) != 1 or offsets.shape == [0]:
        raise InvalidArgument(
            table._about("bags need 1-D keys, and 1-D offsets with one more entry than bags")
        )
    weights = None
    if bags.weights is not None:
        weights = borrowed.input(bags.weights, "float32", table._about("weights"))
        require_shape(weights, tuple(keys.shape), table._about("weights"))
    return keys, (offsets, str(bags.pooling), weights), (offsets.shape[0] - 1, table.dim)


def _borrow_table_gradient(
    borrowed: BorrowedTensors, gradient: Gradient
) -> tuple[_native.Table, _Tensor, _Tensor, _BagsEntry | None]:
    keys, bags, shape = _borrow_keys(borrowed, gradient)
    what = gradient.table._about("gradients")
    rows = borrowed.input(gradient.rows, "float32", what, strided=True)
    if 0 not in shape or rows.shape != [0]:
        require_shape(rows, shape, what)
    return gradient.table._native, keys, rows, bags


def _borrow_variable_gradient(
    borrowed: BorrowedTensors, gradient: VariableGradient
) -> tuple[_native.Variable, _Tensor, _Tensor | None]:
    variable = gradient.variable
    ids, shape = None, variable.shape
    if gradient.ids is not None:
        ids, shape = variable._borrow_ids(borrowed, gradient.ids)
    return variable._native, variable._borrow(borrowed, gradient.values, shape, "float32"), ids
