"""The keys that `hotrow train` gives the ids in a data file."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotrow import _native
from hotrow.errors import InvalidArgument


def keys_of(ids: Any, *, hexadecimal: bool = False) -> NDArray[np.int64]:
    """Returns the keys of a list, array or column of ids, in an array of the same shape.

    A whole number is its own key, however it is written, and other text is hashed. None and NaN
    count as empty cells. Set `hexadecimal` for a column that was read so, as Criteo's are.
    """
    cells = np.array(ids.to_pylist() if hasattr(ids, "to_pylist") else ids, dtype=object)
    keys = _native.keys_of([_text_of(cell) for cell in cells.flat], bool(hexadecimal))
    return np.asarray(keys).reshape(cells.shape)


def _text_of(cell: object) -> bytes:
    if isinstance(cell, bytes):
        return cell
    is_nan = isinstance(cell, float | np.floating) and np.isnan(cell)
    # The last is pandas.NA, which is known by name so that pandas need not be installed.
    if cell is None or is_nan or type(cell).__name__ == "NAType":
        return b""
    if not isinstance(cell, str | numbers.Real):
        raise InvalidArgument(f"an id must be text or a number, not {cell!r:.80}")
    return str(cell).encode(errors="surrogatepass")
