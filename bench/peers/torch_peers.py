"""Times PyTorch's sparse embeddings and FBGEMM's table-batched one, on one CPU thread or a GPU."""

import importlib.util
import sys

import torch
from workload import LEARNING_RATE, Step, Workload, ids_per_second, load, report

TORCH_OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adagrad": torch.optim.Adagrad,
    "adam": torch.optim.SparseAdam,
}
FBGEMM_OPTIMIZERS = {
    "sgd": "EXACT_SGD",
    "adagrad": "EXACT_ADAGRAD",
    "rowwise-adagrad": "EXACT_ROWWISE_ADAGRAD",
    "adam": "ADAM",
}


def sparse_bags(workload: Workload, *, merged: bool) -> Step:
    """One EmbeddingBag for each table, or one for them all. Each bag holds one id."""
    count = 1 if merged else workload.tables
    rows = torch.from_numpy(workload.merged_ids() if merged else workload.ids).to(workload.device)
    rows = rows.view(len(rows), count, -1, 1)
    gradients = torch.from_numpy(workload.gradients).to(workload.device)
    size = workload.tables * workload.rows // count
    bags = [
        torch.nn.EmbeddingBag(size, workload.dim, mode="sum", sparse=True, device=workload.device)
        for _ in range(count)
    ]
    optimizer = TORCH_OPTIMIZERS[workload.optimizer]([bag.weight for bag in bags], lr=LEARNING_RATE)
    upstream = list(gradients.view(count, -1, workload.dim))

    def step(batch: int) -> None:
        optimizer.zero_grad()
        outputs = [bag(ids) for bag, ids in zip(bags, rows[batch], strict=True)]
        torch.autograd.backward(outputs, upstream)
        optimizer.step()

    return step


def table_batched(workload: Workload) -> Step:
    """The optimizer is fused into the backward pass, and indices are not checked."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_common as common
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    place = (
        (common.EmbeddingLocation.HOST, training.ComputeDevice.CPU)
        if workload.device == "cpu"
        else (common.EmbeddingLocation.DEVICE, training.ComputeDevice.CUDA)
    )
    tables = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(workload.rows, workload.dim, *place)] * workload.tables,
        optimizer=EmbOptimType[FBGEMM_OPTIMIZERS[workload.optimizer]],
        learning_rate=LEARNING_RATE,
        bounds_check_mode=common.BoundsCheckMode.NONE,
        device=workload.device,
    )
    rows = torch.from_numpy(workload.ids).flatten(1).to(workload.device)
    offsets = torch.arange(rows.shape[1] + 1, device=workload.device)
    gradients = torch.from_numpy(workload.gradients).transpose(0, 1).flatten(1).to(workload.device)
    return lambda batch: tables(rows[batch], offsets).backward(gradients)


def timed(workload: Workload, step: Step) -> float:
    def finished(batch: int) -> None:
        step(batch)
        if workload.device != "cpu":
            torch.cuda.synchronize(workload.device)

    return ids_per_second(workload, finished)


def main() -> None:
    workload = load(__doc__)
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    rates = {}
    if workload.optimizer in TORCH_OPTIMIZERS:
        rates["pytorch"] = max(
            timed(workload, sparse_bags(workload, merged=merged)) for merged in (False, True)
        )
    if not importlib.util.find_spec("fbgemm_gpu"):
        print("FBGEMM is not installed, so it is left out", file=sys.stderr)
    elif (workload.device, workload.optimizer) != ("cpu", "adam"):  # which it lacks
        rates["fbgemm"] = timed(workload, table_batched(workload))
    report(rates)


if __name__ == "__main__":
    main()
