"""PyTorch modules whose rows live in hotrow's tables. docs/pytorch.md is their manual."""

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
