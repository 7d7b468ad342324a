"""TorchRec's own classes as inputs and as twins. Its unsharded collections are plain PyTorch."""

import copy
import functools

import pytest
import torch
import torchrec
from torch import nn
from torch_operators_test import work_of
from torchrec import DataType, KeyedJaggedTensor, KeyedTensor, PoolingType
from torchrec.models.dlrm import DLRM_DCN
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from twins import assert_close, rows_of

import hotrow
from hotrow import InvalidArgument
from hotrow.torch import SparseOptimizer, convert

IDS = 12
KEYS = ["unused", "c", "a", "b"]


def bags(name, is_weighted=False, kind=torchrec.EmbeddingBagCollection, **options):
    """Two features share a table, and one feeds two."""
    mean = PoolingType.SUM if is_weighted else PoolingType.MEAN
    configs = [
        torchrec.EmbeddingBagConfig(IDS, 8, name(), feature_names=["a", "b"]),
        torchrec.EmbeddingBagConfig(IDS, 12, name(), feature_names=["c", "a"], pooling=mean),
    ]
    return kind(configs, is_weighted=is_weighted, **options)


def sequences(name):
    configs = [
        torchrec.EmbeddingConfig(IDS, 4, name(), feature_names=["a", "b"]),
        torchrec.EmbeddingConfig(IDS, 4, name(), feature_names=["c", "a"]),
    ]
    return torchrec.EmbeddingCollection(configs, need_indices=True)


def features(seed, sizes=None, is_weighted=False):
    random = torch.Generator().manual_seed(seed)
    count = sum(sizes or [5] * len(KEYS))
    lengths = torch.randint(4, (count,), generator=random, dtype=torch.int32)
    options = {}
    if sizes:
        inverse = torch.stack([torch.randint(size, (5,), generator=random) for size in sizes])
        options["stride_per_key_per_rank"] = [[size] for size in sizes]
        options["inverse_indices"] = (KEYS[::-1], inverse.flip(0))
    ids = torch.randint(IDS, (int(lengths.sum()),), generator=random)
    weights = torch.rand(len(ids), generator=random) if is_weighted else None
    made = KeyedJaggedTensor(KEYS, ids.int() if seed % 2 else ids, weights, lengths, **options)
    return made.sync() if seed % 4 < 2 else made


def follow(client, theirs, output_of, wrap=lambda call: call):
    """Converts a copy, and trains both on output_of(module, step)."""
    ours = convert(client, copy.deepcopy(theirs))
    dense = list(hotrow.torch.dense_parameters(ours))
    our_optimizers = [SparseOptimizer(ours, hotrow.SGD(lr=0.1))]
    our_optimizers += [torch.optim.SGD(dense, lr=0.1)] if dense else []
    runs = [(wrap(ours), our_optimizers), (theirs, [torch.optim.SGD(theirs.parameters(), lr=0.1)])]
    for step in range(4):
        outputs = []
        for module, optimizers in runs:
            outputs.append(output_of(module, step))
            (outputs[-1] + 1).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        assert_close(*outputs)
    assert_close(output_of(hotrow.torch.frozen(ours), 9), output_of(theirs, 9))
    for path, module in ours.named_modules():
        if hasattr(module, "table"):
            assert_close(rows_of(module, IDS), theirs.get_submodule(path).weight.detach())


compiled = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("sizes", [None, [2, 3, 1, 5]])
@pytest.mark.parametrize("weights", [None, "given", "learned"])
def test_a_bag_collection_trains_as_torchrecs(client, name, sizes, weights):
    def output_of(module, step):
        given = features(step, sizes, weights is not None)
        if weights == "learned":
            given.weights().requires_grad_()
        pooled = module(given)
        assert pooled.keys()[1:3] == ["b", "c"] and pooled.length_per_key() == [8, 8, 12, 12]
        return torch.cat([*KeyedTensor.regroup([pooled], [["c"], ["b"]]), pooled.values()], dim=1)

    follow(client, bags(name, weights is not None), output_of)


@pytest.mark.parametrize("sizes", [None, [2, 3, 1, 5]])
def test_a_sequence_collection_trains_as_torchrecs(client, name, sizes):
    def output_of(module, step):
        parts = []
        for _, rows in sorted(module(features(step, sizes)).items()):
            parts += [rows.values(), rows.lengths(), rows.offsets(), rows.weights()]
            parts += [rows.to_padded_dense(), rows.to_padded_dense(2, 7.0), *rows.to_dense()]
        return torch.cat([each.flatten() for each in parts])

    follow(client, sequences(name), output_of)


class Padded(nn.Module):
    def __init__(self, collection):
        super().__init__()
        self.collection = collection

    def forward(self, given):
        rows = self.collection(given)
        return rows["b"].to_padded_dense(3) + rows["c"].to_padded_dense(3)


@pytest.mark.parametrize("kind", ["bags", "variable", "learned", "sequences"])
def test_collections_compile_whole(embedded, name, kind):
    def output_of(module, step):
        given = features(4 * step + 2, [2, 3, 1, 5] if kind == "variable" else None, True)
        given.weights().requires_grad_()
        output = module(given)
        return output if kind == "sequences" else output.values()

    torch.compiler.reset()
    follow(
        embedded,
        Padded(sequences(name)) if kind == "sequences" else bags(name, kind == "learned"),
        output_of,
        compiled,
    )


def test_torchrecs_dlrm_is_converted_whole(client, name):
    configs = [torchrec.EmbeddingBagConfig(IDS, 4, name(), feature_names=[key]) for key in KEYS]
    model = DLRM_DCN(torchrec.EmbeddingBagCollection(configs), 3, [4], [8, 1], 2, 2)
    follow(client, model, lambda module, step: module(torch.ones(5, 3), features(step)))


@pytest.mark.parametrize("kind", ["EmbeddingBag", "Embedding"])
def test_a_keyed_jagged_tensor_takes_the_same_work_for_1_feature_and_for_26(embedded, name, kind):
    found = []
    for count in (1, 26):
        names = [name() for _ in range(count)]
        configs = [getattr(hotrow.torch, f"{kind}Config")(key, 4) for key in names]
        collection = getattr(hotrow.torch, f"{kind}Collection")(embedded, configs)
        optimizer = SparseOptimizer(collection, hotrow.SGD())
        lengths = torch.tensor([0, 3] * count, dtype=torch.int32)

        def step(collection=collection, optimizer=optimizer, names=names, lengths=lengths):
            given = KeyedJaggedTensor(names, torch.arange(3 * len(names)), lengths=lengths)
            output = collection(given)
            outputs = (
                [output.values()] if kind == "EmbeddingBag" else [r.rows for r in output.values()]
            )
            torch.autograd.backward(outputs, [each.detach() for each in outputs])
            optimizer.step()

        step()
        found.append(work_of(step))
    assert found[0] == found[1]


def test_a_fused_collection_brings_its_weights(embedded, name):
    options = {"optimizer_type": torch.optim.SGD, "optimizer_kwargs": {"lr": 0.1}}
    configs = [torchrec.EmbeddingBagConfig(IDS, 4, name(), feature_names=[key]) for key in "ab"]
    fused = FusedEmbeddingBagCollection(configs, **options)
    assert_close(convert(embedded, fused)(features(0)).values(), fused(features(0)).values())
    mean = torchrec.EmbeddingBagConfig(
        IDS, 4, name(), feature_names=["c"], pooling=PoolingType.MEAN
    )
    with pytest.raises(InvalidArgument, match="grouped by pooling"):
        convert(embedded, FusedEmbeddingBagCollection([configs[0], mean, configs[1]], **options))


@pytest.mark.parametrize(
    ("data_type", "dtype"), [(DataType.FP16, torch.float16), (DataType.BF16, torch.bfloat16)]
)
def test_a_16_bit_config_gives_16_bit_rows(embedded, data_type, dtype):
    config = torchrec.EmbeddingBagConfig(IDS, 4, "t", data_type, ["a"])
    collection = hotrow.torch.EmbeddingBagCollection(embedded, [config])
    rows = collection.embedding_bags["t"].table.pull(torch.arange(IDS))
    assert rows.any() and torch.equal(rows, rows.to(dtype).float())
    assert collection.embedding_bag_configs()[0].num_embeddings == IDS


def test_tables_on_the_meta_device_start_from_their_init_fn(embedded):
    threes = functools.partial(nn.init.uniform_, a=3, b=3)
    config = torchrec.EmbeddingBagConfig(10**12, 1, "t", feature_names=["f"], init_fn=threes)
    ours = convert(embedded, torchrec.EmbeddingBagCollection([config], device=torch.device("meta")))
    assert ours({"f": torch.tensor([[1, 2]])}).values().tolist() == [[6]]
    config.init_fn = nn.init.orthogonal_
    with pytest.raises(InvalidArgument, match="init_fn cannot run"):
        hotrow.torch.EmbeddingBagCollection(embedded, [config])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": torch.tensor([1, 1, 2, 2, 3])}, "must start at 0"),
        ({"offsets": torch.tensor([0, 2, 1, 2, 3])}, "never fall"),
        ({"offsets": torch.tensor([0, 1, 2, 3, 9])}, "stay in the ids"),
        ({"offsets": torch.tensor([0, 1, -2, 2, 3])}, "stay in the ids"),
        ({"values": torch.ones(3)}, "must be integers"),
        ({"keys": ["a", "x"]}, "'b' is not among"),
        ({"stride_per_key_per_rank": [[1], [3]]}, "different numbers of samples"),
    ],
)
def test_a_wrong_keyed_jagged_tensor_is_refused(embedded, change, message):
    config = hotrow.torch.EmbeddingBagConfig("t", 2, ["a", "b"])
    collection = hotrow.torch.EmbeddingBagCollection(embedded, [config])
    given = {
        "keys": ["a", "b"],
        "values": torch.arange(3),
        "offsets": torch.tensor([0, 1, 2, 2, 3]),
    }
    with pytest.raises(InvalidArgument, match=message):
        collection(KeyedJaggedTensor(**given | change))
    assert len(collection.embedding_bags["t"].table) == 0
