"""nn.Embedding and nn.EmbeddingBag, over tables of any size."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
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
from hotrow.torch._contributions import Pooling
from hotrow.torch._features import Features
from hotrow.torch._inputs import Bags, as_jagged, bags_of_call, checked_integers
from hotrow.torch._operators import look_up
from hotrow.torch._pooling import needs_gradient, pool_in_pytorch
from hotrow.torch._selection import IdLists
from hotrow.torch._table_module import TableModule
from hotrow.torch._workers import load_on_first_rank

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class TableOptions(TypedDict, total=False):
    """The keywords that both modules take."""

    # Every int64 is an id, so this only gives a negative `padding_idx` its usual meaning.
    num_embeddings: int | None
    # The default is Normal(0, 1), as in PyTorch.
    initializer: Initializer
    seed: int
    policy: RowPolicy
    device: torch.device | str | int | None
    # That of the outputs. Without one they are float32, or follow autocast.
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
        pooling: Pooling,
        options: TableOptions,
    ) -> None:
        filled(TableOptions, options)
        num_embeddings, dtype = options.get("num_embeddings"), options.get("dtype")
        if max_norm is not None or scale_grad_by_freq:
            raise InvalidArgument("hotrow supports neither max_norm nor scale_grad_by_freq")
        if padding_idx is not None and num_embeddings is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise InvalidArgument(
                    f"padding_idx {padding_idx} is not among {num_embeddings} ids"
                )
            padding_idx %= num_embeddings
        initializer, seed = options.get("initializer", Normal(0, 1)), options.get("seed", 0)
        policy = options.get("policy", RowPolicy())
        super().__init__(
            client, name, embedding_dim, initializer, seed, policy, options.get("device"), dtype
        )
        self.num_embeddings = num_embeddings
        self.padding_idx = padding_idx
        self._native_pooling = pooling
        self._features = Features([self], [pooling])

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
        module._replace_rows(weights)
        return module.requires_grad_(not freeze)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"

    def _replace_rows(self, weights: Tensor) -> None:
        client, name = self._client, self.table.name
        load_on_first_rank(client, rows_part(name), lambda progress: self._load(weights, progress))
        client._half_loaded.forget(state_part(name))

    def _load(self, weights: Tensor, progress: Progress) -> None:
        if self._was_restored():
            raise InvalidArgument(
                f"table '{self.table.name}' has trained rows from a checkpoint, which "
                "from_pretrained or convert would replace. Build the model before you restore, or "
                "convert it from the meta device. To replace the rows, call the table's clear()"
            )
        self._gradient.job.wait_for_step()
        replace_with_matrix(self.table, weights, progress)

    def _was_restored(self) -> bool:
        """Whether this client has restored a checkpoint, and another client trained the table."""
        has_restored = self._client._has_restored
        return has_restored and not self._has_had_optimizer() and self.table.stats().steps != 0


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
            client, name, embedding_dim, padding_idx, max_norm, scale_grad_by_freq, "sum", options
        )
        if self.padding_idx is not None:
            self._gradient.job.padded_tables |= self._gradient.bit
            self._make_padding_row(self.padding_idx)

    def forward(self, input: Tensor) -> Tensor:
        """A nested tensor of ids gives a nested tensor of rows, in the jagged layout."""
        if checked_integers(input, self._title).is_nested:
            jagged = as_jagged(input)
            rows = self._look_up(jagged.values())
            return torch.nested.nested_tensor_from_jagged(rows, jagged.offsets())
        return self._look_up(input)

    @uncompiled
    def prefetch(self, input: Tensor) -> None:
        """Hands over the ids of a later call, so that routing them overlaps this step.

        A prefetch is dropped if no call has the same ids, or if this client writes to a table or
        meets a barrier meanwhile. On an embedded client, or after eval(), it does nothing.
        """
        is_nested = checked_integers(input, self._title).is_nested
        lists, shape = self._lists_and_shape(as_jagged(input).values() if is_nested else input)
        self._features.prefetch(lists, shape, self.padding_idx is not None)

    def _lists_and_shape(self, input: Tensor) -> tuple[IdLists, list[int]]:
        ids = input.reshape(-1)
        return IdLists(ids, [0, ids.shape[0]], [0]), [*input.shape, self.embedding_dim]

    def _look_up(self, input: Tensor) -> Tensor:
        lists, shape = self._lists_and_shape(input)
        # A plain read inserts nothing, so the padding is special only for its gradient.
        drops_padding = self.padding_idx is not None and (self.training or torch.is_grad_enabled())
        dtype = self._output_dtype(input.device)
        return look_up(self._features, lists, shape, dtype, drops_padding)

    @property
    def _kept_padding(self) -> int | None:
        return self.padding_idx

    @contextmanager
    def _filling_padding(self, ids: Tensor, rows: Tensor, is_training: bool) -> Iterator[None]:
        """Gives the padding its row, once the block has looked up the other ids.

        That row is read and never pulled, so it is zeros if the table has lost it.
        """
        padding = [self.padding_idx or 0]
        is_padding = ids == padding[0]
        may_lose_row = self._policy.eviction != "none" or self._policy.expiry_steps != 0
        if not may_lose_row and not is_padding.any():
            yield
            return
        if len(self._gradient.modules) > 1:
            self._gradient.job.wait_for_step()  # Another module may have trained that row.
        ticket = self._client.read_async([Lookup(self.table, padding)])
        yield
        (row,) = ticket.wait()
        if row.any():
            rows.view(-1, self.embedding_dim)[is_padding] = torch.from_numpy(row).to(rows)
            if may_lose_row and is_training:
                self.table.assign(padding, row)  # Unlike a read, that counts as a use.


class EmbeddingBag(_Embedding):
    """Replaces nn.EmbeddingBag. An unseen id gets a row in training, and zeros after eval().

    Sums and means run in hotrow's kernels. For mode="max", and for per_sample_weights that need a
    gradient, PyTorch pools the ids' rows. Those and `padding_idx` can make the host wait for the
    GPU. A nested tensor of ids has a bag in each of its lists.
    """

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
        pooling: Pooling = "mean" if mode == "mean" else "sum"
        super().__init__(
            client, name, embedding_dim, padding_idx, max_norm, scale_grad_by_freq, pooling, options
        )
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        bags, lists = self._lists(input, offsets, per_sample_weights)
        dtype = self._output_dtype(bags.ids.device)
        if self.mode == "max" or needs_gradient(bags.weights):
            return pool_in_pytorch(self._features, [bags], dtype)[0]
        shape = [lists.bag_counts[0], self.embedding_dim]
        return look_up(self._features, lists, shape, dtype, self._features.has_padding)

    @uncompiled
    def prefetch(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> None:
        """Hands over the arguments of a later call, so that routing them overlaps this step."""
        bags, lists = self._lists(input, offsets, per_sample_weights)
        if self.mode != "max" and not needs_gradient(bags.weights):
            shape = [lists.bag_counts[0], self.embedding_dim]
            self._features.prefetch(lists, shape, self._features.has_padding)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _lists(
        self, input: Tensor, offsets: Tensor | None, weights: Tensor | None
    ) -> tuple[Bags, IdLists]:
        ids, bounds, weights = bags = bags_of_call(self, input, offsets, weights)
        may_stop_short = offsets is not None and self.include_last_offset
        size, counts = ids.shape[0], [bounds.shape[0] - 1]
        return bags, IdLists(ids, [0, size], [0], bounds, counts, weights, False, may_stop_short)
