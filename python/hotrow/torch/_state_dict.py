"""A table's entries in the state dicts of its modules and of its optimizer.

One rank can take them alone. Loading changes the rows for all ranks, so all take part in it.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hotrow import _arguments
from hotrow.errors import InvalidArgument, Timeout
from hotrow.optimizers import SGD, Optimizer
from hotrow.table import Table
from hotrow.torch._contents import (
    Progress,
    Records,
    replace_rows,
    replace_state,
    rows_part,
    state_part,
)
from hotrow.torch._gradients import ClientGradients
from hotrow.torch._workers import load_on_first_rank

# The bytes of ids and weights that a table may have, unless its module is given another limit.
DEFAULT_LIMIT = 2**30


class _Entry(Tensor):
    """A tensor whose size differs from one state dict to the next. It pickles as a plain one.

    torch.distributed.checkpoint loads a tensor in place, which needs the same size, so this one
    has itself saved as bytes. It is saved by one rank, so that a table's ids go with their rows.
    """

    is_saved_here = True
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __create_write_items__(self, name: str, value: object) -> list[Any]:
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        return [WriteItem(MetadataIndex(name), WriteItemType.BYTE_IO)] * self.is_saved_here

    def __get_tensor_shard__(self, index: object) -> Tensor:
        return self.detach()

    def new_empty(self, *arguments: Any, **options: Any) -> Tensor:
        """That is how async_save() begins its copy."""
        return _entry(self.detach().new_empty(*arguments, **options), self.is_saved_here)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return _entry(self.clone(), self.is_saved_here)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.detach())


def _entry(tensor: Tensor, is_saved_here: bool) -> Tensor:
    entry = tensor.as_subclass(_Entry)
    entry.is_saved_here = is_saved_here
    return entry


def _entries(job: ClientGradients, records: Records) -> tuple[Tensor, Tensor]:
    ids, values = records.tensors()
    return _entry(ids, job.client.rank == 0), _entry(values, job.client.rank == 0)


def copy_rows(job: ClientGradients, table: Table, limit: int) -> tuple[Tensor, Tensor]:
    """Returns ids and rows on the host, as they are after this worker's last step."""
    job.client._half_loaded.require_none()
    job.wait_for_step()
    _require_within(table, limit)
    return _entries(job, Records.scanned(table.scan(), table.dim))


def load_rows(job: ClientGradients, table: Table, ids: object, values: object) -> None:
    rows = Records.checked(ids, values, f"table '{table.name}': the rows")
    if rows.width != table.dim:
        raise InvalidArgument(f"table '{table.name}' has dim {table.dim}, not {rows.width}")
    load = partial(replace_rows, table, rows)
    _load_together(job, table, rows_part(table.name), rows, table.scan, load)


def copy_state(
    job: ClientGradients, table: Table, optimizer: Optimizer, limit: int
) -> dict[str, Any]:
    """The entry has no "ids" or "state" if the optimizer keeps nothing for a row."""
    job.client._half_loaded.require_none()
    job.wait_for_step()
    entry = {"optimizer": _describe(optimizer), "step": table.stats().steps}
    if has_state(optimizer):
        _require_within(table, limit)
        entry["ids"], entry["state"] = _entries(job, Records.scanned(table.scan_state(), 0))
    return entry


def state_loader(
    job: ClientGradients, table: Table, optimizer: Optimizer, entry: Mapping[str, Any]
) -> Callable[[], None]:
    """Checks an entry from copy_state, and returns a function that loads it."""
    if (saved := entry.get("optimizer")) != (own := _describe(optimizer)):
        raise InvalidArgument(f"table '{table.name}' has {own}, but the state is of {saved}")
    steps = _arguments.count(entry.get("step"), f"table '{table.name}': the state's step")
    state = None
    if has_state(optimizer):
        what = f"table '{table.name}': the state"
        state = Records.checked(entry.get("ids"), entry.get("state"), what)
    load = partial(replace_state, table, state, steps)
    return lambda: _load_together(job, table, state_part(table.name), state, table.scan_state, load)


def has_state(optimizer: Optimizer) -> bool:
    return not isinstance(optimizer, SGD) or optimizer.momentum != 0


def _describe(optimizer: Optimizer) -> dict[str, Any]:
    """Returns the options in a form that torch.load takes. The rate is left to the group."""
    options = asdict(optimizer)
    del options["lr"]
    return {"kind": type(optimizer).__name__, **options}


def _require_within(table: Table, limit: int) -> None:
    if (size := len(table) * (8 + 4 * table.dim)) > limit:
        raise InvalidArgument(
            f"table '{table.name}' has {size:,} bytes of ids and weights, and state_dict() takes "
            f"at most {limit:,}. Save it with hotrow.torch.save, or have "
            "hotrow.torch.configure_state_dict raise the limit or leave the tables out"
        )


def _load_together(
    job: ClientGradients,
    table: Table,
    part: str,
    records: Records | None,
    scan: Callable[[], Any],
    load: Callable[[Progress], None],
) -> None:
    """Rank 0 loads its records, and each other rank makes sure that its own agree.

    They need not have the same ids, since one rank may pull new ones while another takes its copy.
    """
    checksum = records.checksum() if records is not None and job.is_shared else None

    def work(progress: Progress) -> int | None:
        job.wait_for_step()  # Or else the last step could be applied on top of what is loaded.
        load(progress)
        return checksum

    try:
        loaded = load_on_first_rank(job.client, part, work)
    except Timeout as error:
        raise Timeout(
            f"{error}. Table '{table.name}' is the same for all ranks, so every rank must call "
            "load_state_dict()"
        ) from None
    if records is not None and loaded != checksum and records.contradicts(scan()):
        raise InvalidArgument(
            f"table '{table.name}' is the same for all ranks, but rank {job.client.rank} has "
            "loaded another state dict than rank 0"
        )
