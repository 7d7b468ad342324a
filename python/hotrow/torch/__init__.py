"""PyTorch modules whose rows live in hotrow's tables. docs/pytorch.md is their manual."""

from hotrow.torch._lookup import configure_state_dict, dense_parameters
from hotrow.torch.checkpoint import load, resume, save
from hotrow.torch.collection import EmbeddingBagCollection, EmbeddingBagConfig, PooledEmbeddings
from hotrow.torch.embedding import Embedding, EmbeddingBag
from hotrow.torch.launch import connect
from hotrow.torch.optimizer import SparseOptimizer

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "PooledEmbeddings",
    "SparseOptimizer",
    "configure_state_dict",
    "connect",
    "dense_parameters",
    "load",
    "resume",
    "save",
]
