"""Times one rank of TorchRec's sharded embeddings on the CPU, with one thread.

The model is DistributedModelParallel over an EmbeddingBagCollection whose bags hold one id each.
Its tables are sharded whole, with the optimizer fused and no bounds checks. A timed step is the
forward pass, which exchanges ids and then rows, and the backward pass, which exchanges gradients
and updates the rows. The inputs are built beforehand, there is no dense model, and steps are not
pipelined, all as in `hotrow bench`.

$RANK and $WORLD_SIZE place the process. The ranks meet at the file $RENDEZVOUS, and then use Gloo
on loopback.
"""

import os

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from torch_peers import FBGEMM_OPTIMIZERS
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel, comm_ops
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from workload import LEARNING_RATE, Step, Workload, ids_per_second, load, report


def sharded_bags(workload: Workload, names: list[str]) -> DistributedModelParallel:
    tables = [
        EmbeddingBagConfig(workload.rows, workload.dim, name, feature_names=[name])
        for name in names
    ]
    bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
    fused = {
        "optimizer": EmbOptimType[FBGEMM_OPTIMIZERS[workload.optimizer]],
        "learning_rate": LEARNING_RATE,
        "bounds_check_mode": BoundsCheckMode.NONE,
    }
    sharders = [EmbeddingBagCollectionSharder(fused_params=fused)]
    whole = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    planner = EmbeddingShardingPlanner(
        Topology(world_size=dist.get_world_size(), compute_device="cpu"),
        batch_size=workload.batch,
        constraints=dict.fromkeys(names, whole),
    )
    plan = planner.collective_plan(bags, sharders, dist.group.WORLD)
    return DistributedModelParallel(bags, device=torch.device("cpu"), plan=plan, sharders=sharders)


def build_step(workload: Workload) -> Step:
    names = [f"table{number}" for number in range(workload.tables)]
    model = sharded_bags(workload, names)
    lengths = torch.ones(workload.tables * workload.batch, dtype=torch.int32)
    batches = [
        KeyedJaggedTensor.from_lengths_sync(names, ids.flatten(), lengths)
        for ids in torch.from_numpy(workload.ids)
    ]
    gradients = torch.from_numpy(workload.gradients).transpose(0, 1).flatten(1)
    return lambda batch: model(batches[batch]).wait().values().backward(gradients)


def main() -> None:
    workload = load(__doc__)
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "gloo", f"file://{os.environ['RENDEZVOUS']}", rank=rank, world_size=size
    )
    # This spares TorchRec a pass over the gradients.
    comm_ops.set_gradient_division(False)
    report({"torchrec": size * ids_per_second(workload, build_step(workload))})
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
