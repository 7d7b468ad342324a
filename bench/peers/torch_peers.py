"""Times PyTorch's sparse embeddings and FBGEMM's table-batched one, on one CPU thread."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import (
    BoundsCheckMode,
    EmbeddingLocation,
)
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from workload import (
    BATCH,
    LEARNING_RATE,
    ROWS,
    TABLES,
    Step,
    Workload,
    ids_per_second,
    load,
    report,
)


def sparse_bags(workload: Workload, *, merged: bool) -> Step:
    """One EmbeddingBag for each table, or one for them all. Each bag holds one id."""
    count = 1 if merged else TABLES
    rows = torch.from_numpy(workload.merged_rows() if merged else workload.rows)
    rows = rows.view(len(rows), count, -1, 1)
    gradients = list(torch.from_numpy(workload.gradients).view(count, -1, workload.dim))
    bags = [
        torch.nn.EmbeddingBag(TABLES * ROWS // count, workload.dim, mode="sum", sparse=True)
        for _ in range(count)
    ]
    optimizer = torch.optim.Adagrad([bag.weight for bag in bags], lr=LEARNING_RATE)

    def step(batch: int) -> None:
        optimizer.zero_grad()
        outputs = [bag(ids) for bag, ids in zip(bags, rows[batch], strict=True)]
        torch.autograd.backward(outputs, gradients)
        optimizer.step()

    return step


def table_batched(workload: Workload, optimizer: EmbOptimType) -> Step:
    """The optimizer is fused into the backward pass, and indices are not checked."""
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, workload.dim, EmbeddingLocation.HOST, ComputeDevice.CPU)] * TABLES,
        optimizer=optimizer,
        learning_rate=LEARNING_RATE,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    rows = torch.from_numpy(workload.rows).flatten(1)
    offsets = torch.arange(TABLES * BATCH + 1)
    gradients = torch.from_numpy(workload.gradients).transpose(0, 1).reshape(BATCH, -1)
    return lambda batch: tables(rows[batch], offsets).backward(gradients)


def main() -> None:
    workload = load(__doc__)
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    report(
        {
            "pytorch": max(
                ids_per_second(workload, sparse_bags(workload, merged=merged))
                for merged in (False, True)
            ),
            "fbgemm": ids_per_second(workload, table_batched(workload, EmbOptimType.EXACT_ADAGRAD)),
            "fbgemm, row-wise": ids_per_second(
                workload, table_batched(workload, EmbOptimType.EXACT_ROWWISE_ADAGRAD)
            ),
        }
    )


if __name__ == "__main__":
    main()
