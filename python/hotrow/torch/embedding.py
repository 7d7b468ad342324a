"""nn.Embedding and nn.EmbeddingBag, over tables of any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import torch
from torch import Tensor

from hotrow._arguments import filled
from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer, Normal
from hotrow.table import Lookup, RowPolicy
from hotrow.torch._compile import uncompiled
from hotrow.torch._contents import Progress, replace_with_matrix, rows_part, state_part
from hotrow.torch._contributions import Selection
from hotrow.torch._lookup import TableModule, as_int64, look_up
from hotrow.torch._workers import load_on_first_rank

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Such a function turns the rows of a selection into a module's output.
Finish = Callable[[Tensor], Tensor]


class TableOptions(TypedDict, total=False):
    """The keywords that both modules take."""

    # Every int64 is an id, so this only gives a negative `padding_idx` its usual meaning.
    num_embeddings: int | None
    # The default is Normal(0, 1), as in PyTorch.
    initializer: Initializer
    seed: int
    policy: RowPolicy
    device: torch.device | str | int | None
    dtype: torch.dtype | None


class _Embedding(TableModule):
    """Takes PyTorch's arguments, with a client and a table's name where `num_embeddings` was.

    Gradients are always sparse, whatever `sparse` says.
    """

    max_norm = None
    norm_type = 2.0
    scale_grad_by_freq = False
    sparse = True

    def __init__(
        self,
        client: Client,
        name: str,
        embedding_dim: int,
        padding_idx: int | None,
        max_norm: float | None,
        scale_grad_by_freq: bool,
        options: TableOptions,
    ) -> None:
        filled(TableOptions, options)
        num_embeddings, dtype = options.get("num_embeddings"), options.get("dtype")
        if max_norm is not None or scale_grad_by_freq:
            raise InvalidArgument("hotrow supports neither max_norm nor scale_grad_by_freq")
        if dtype not in (None, torch.float32):
            raise InvalidArgument(f"a table's rows are float32, not {dtype}")
        if padding_idx is not None and num_embeddings is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise InvalidArgument(
                    f"padding_idx {padding_idx} is not among {num_embeddings} ids"
                )
            padding_idx %= num_embeddings
        initializer, seed = options.get("initializer", Normal(0, 1)), options.get("seed", 0)
        policy = options.get("policy", RowPolicy())
        super().__init__(
            client, name, embedding_dim, initializer, seed, policy, options.get("device")
        )
        self.num_embeddings = num_embeddings
        self.padding_idx = padding_idx

    @classmethod
    def from_pretrained(
        cls,
        client: Client,
        name: str,
        embeddings: Tensor,
        freeze: bool = True,
        *arguments: Any,
        **options: Any,
    ) -> Self:
        """Gives id i the row embeddings[i]. Every worker calls it, and rank 0's rows count.

        They replace all that the table held, so a job that restarts resumes after this call. It
        raises if another job is training the table.
        """
        weights = torch.as_tensor(embeddings).detach()
        if weights.dim() != 2:
            raise InvalidArgument(f"embeddings must be 2-D, not of shape {tuple(weights.shape)}")
        options = {"num_embeddings": len(weights), "device": weights.device, **options}
        module = cls(client, name, weights.shape[1], *arguments, **options)
        load_on_first_rank(client, rows_part(name), lambda p: module._load(weights, p))
        client._half_loaded.forget(state_part(name))
        return module.requires_grad_(not freeze)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"

    def _load(self, weights: Tensor, progress: Progress) -> None:
        if self._was_restored():
            raise InvalidArgument(
                f"table '{self.table.name}' has trained rows from a checkpoint, which "
                "from_pretrained would replace. Build the model before you restore, or call the "
                "table's clear() first"
            )
        self._gradient.job.wait_for_step()
        replace_with_matrix(self.table, weights, progress)

    def _was_restored(self) -> bool:
        """Whether this client has restored a checkpoint, and another client trained the table."""
        has_restored = self._client._has_restored
        return has_restored and not self._has_had_optimizer() and self.table.stats().steps != 0

    def _keys(self, ids: Tensor) -> Tensor:
        return as_int64(ids, f"table '{self.table.name}': ids")

    def _make_padding_row(self, key: int) -> None:
        """Gives the padding a row of zeros, unless it has one that was restored or pretrained."""
        self._gradient.job.wait_for_step()
        if not self.table.read(key).any():
            self.table.assign(key, [0.0] * self.embedding_dim)

    def _protect_others_padding(self) -> None:
        """Keeps this module's pull from giving a random row to another module's padding."""
        if self.training and len(modules := self._gradient.modules) > 1:
            keys = {each.padding_idx for each in modules if isinstance(each, Embedding)}
            for key in keys - {self.padding_idx}:
                if key is not None:
                    self._make_padding_row(key)


class Embedding(_Embedding):
    """Replaces nn.Embedding. An unseen id gets a row in training, and gives zeros after eval()."""

    def __init__(
        self,
        client: Client,
        name: str,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        **options: Unpack[TableOptions],
    ) -> None:
        super().__init__(
            client, name, embedding_dim, padding_idx, max_norm, scale_grad_by_freq, options
        )
        if self.padding_idx is not None:
            self._make_padding_row(self.padding_idx)

    @uncompiled
    def forward(self, input: Tensor) -> Tensor:
        keys = self._keys(input)
        self._protect_others_padding()
        # A plain read inserts nothing, so the padding is special only for its gradient.
        if self.padding_idx is None or not (self.training or torch.is_grad_enabled()):
            rows = look_up([[(self, Selection(keys))]])[0]
        else:
            rows = self._look_up_around_padding(keys, self.padding_idx)
        return rows.view(*input.shape, self.embedding_dim)

    def _look_up_around_padding(self, keys: Tensor, padding: int) -> Tensor:
        """The padding is read and never pulled, so it gives zeros if the table has lost its row."""
        places = (keys != padding).nonzero()[:, 0]
        may_lose_row = self._policy.eviction != "none" or self._policy.expiry_steps != 0
        if len(places) == len(keys) and not may_lose_row:
            return look_up([[(self, Selection(keys))]])[0]
        if len(self._gradient.modules) > 1:
            self._gradient.job.wait_for_step()  # Another module may have trained that row.
        ticket = self._client.read_async([Lookup(self.table, keys.new_full((1,), padding))])
        others = look_up([[(self, Selection(keys[places]))]])[0]
        row: Tensor = ticket.wait()[0]
        if may_lose_row and self.training and row.any():
            self.table.assign([padding], row)  # Unlike a read, that counts as a use.
        return row.repeat(len(keys), 1).index_copy_(0, places, others)


class EmbeddingBag(_Embedding):
    """Replaces nn.EmbeddingBag. An unseen id gets a row in training, and zeros after eval()."""

    def __init__(
        self,
        client: Client,
        name: str,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: Literal["sum", "mean", "max"] = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgument(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        super().__init__(
            client, name, embedding_dim, padding_idx, max_norm, scale_grad_by_freq, options
        )
        self.mode = mode
        self.include_last_offset = include_last_offset

    @uncompiled
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        selection, finish = self._select(input, offsets, per_sample_weights)
        rows = look_up([[(self, selection)]])[0]
        return rows if finish is None else finish(rows)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _select(
        self,
        ids: Tensor,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        *,
        uses_every_id: bool = False,
    ) -> tuple[Selection, Finish | None]:
        """Returns what to look up, and how to pool it if the library cannot.

        `uses_every_id` promises that none lies past the last offset, which saves a wait for a GPU.
        """
        keys = self._keys(ids)
        bounds = self._bounds(ids, offsets)
        if weights is not None:
            self._require(self.mode == "sum", "per_sample_weights need mode='sum'")
            self._require(weights.shape == ids.shape, "per_sample_weights need the shape of ids")
            weights = weights.to(torch.float32, copy=True).reshape(-1)
        if self.include_last_offset and offsets is not None and not uses_every_id:
            end = max(int(offsets[-1]), 0)
            keys, weights = keys[:end], None if weights is None else weights[:end]
        self._protect_others_padding()
        # The library neither finds a maximum nor differentiates by the weights.
        is_pooled_here = self.mode == "max" or (weights is not None and weights.requires_grad)
        if is_pooled_here or self.padding_idx is not None:
            is_valid = bounds[0] == 0 and bounds[-1] == len(keys) and (bounds.diff() >= 0).all()
            self._require(
                bool(is_valid), "offsets must start at 0, never fall, and stay in the ids"
            )
        if self.padding_idx is not None:
            is_kept = keys != self.padding_idx
            bounds = torch.cat([bounds.new_zeros(1), is_kept.cumsum(0)])[bounds]
            keys, weights = keys[is_kept], None if weights is None else weights[is_kept]
        if self.mode != "max" and not is_pooled_here:
            return Selection(keys, bounds, self.mode, weights), None

        def pool(rows: Tensor) -> Tensor:
            places = torch.arange(len(rows), device=rows.device)
            return torch.nn.functional.embedding_bag(
                places, rows, bounds[:-1], mode=self.mode, per_sample_weights=weights
            )

        return Selection(keys), pool

    def _bounds(self, ids: Tensor, offsets: Tensor | None) -> Tensor:
        """Returns offsets that include the last."""
        if ids.dim() == 2:
            self._require(offsets is None, "2-D ids are bags already, and take no offsets")
            return torch.arange(len(ids) + 1, device=ids.device) * ids.shape[1]
        self._require(ids.dim() == 1, f"ids must be 1-D or 2-D, not {ids.dim()}-D")
        self._require(offsets is not None and offsets.dim() == 1, "1-D ids need 1-D offsets")
        bounds = as_int64(offsets, f"table '{self.table.name}': offsets").to(ids.device)
        if not self.include_last_offset:
            return torch.cat([bounds, bounds.new_full((1,), len(ids))])
        self._require(len(bounds) != 0, "with include_last_offset, offsets cannot be empty")
        return bounds

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InvalidArgument(f"table '{self.table.name}': {rule}")
