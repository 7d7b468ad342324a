"""PyTorch modules whose rows live in hotrow's tables. docs/pytorch.md is their manual.

A lookup runs on PyTorch's current stream, as the operator hotrow::lookup. In training an unseen id
gets a row, even under no_grad. Outputs have the module's `dtype`, or else follow autocast or
module.to(), while the table keeps its own precision. On a side stream, wait for that stream before
you use the rows, and call their record_stream.

torch.compile may reorder a graph's lookups or drop an unused one, which changes only when a new id
gets its row. SparseOptimizer.step and a look at a table's `grad` run outside the graph, and
compiling a function that has those needs a PyTorch with nontraceable_tensor_subclasses.
mode="reduce-overhead" leaves hotrow's operators out of its CUDA graphs.

Under torch.distributed.checkpoint, give async_save a `checkpoint_id`, or a DefaultStager beside its
`storage_writer`. A writer's own staging saves a table as a tensor of fixed size, which loads only
into a table with as many rows.
"""

from hotrow.torch._differences import Loaded
from hotrow.torch._table_module import configure_state_dict, dense_parameters
from hotrow.torch.checkpoint import load, resume, save
from hotrow.torch.collection import EmbeddingBagCollection, PooledEmbeddings
from hotrow.torch.combined import CombinedOptimizer
from hotrow.torch.configs import EmbeddingBagConfig, EmbeddingConfig
from hotrow.torch.conversion import convert
from hotrow.torch.embedding import Embedding, EmbeddingBag
from hotrow.torch.freezing import frozen
from hotrow.torch.launch import connect
from hotrow.torch.optimizer import SparseOptimizer
from hotrow.torch.sequences import EmbeddingCollection, JaggedRows

__all__ = [
    "CombinedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "EmbeddingCollection",
    "EmbeddingConfig",
    "JaggedRows",
    "Loaded",
    "PooledEmbeddings",
    "SparseOptimizer",
    "configure_state_dict",
    "connect",
    "convert",
    "dense_parameters",
    "frozen",
    "load",
    "resume",
    "save",
]
