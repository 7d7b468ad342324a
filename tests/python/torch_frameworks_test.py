"""Lightning, Accelerate, FSDP2 and PyTorch's distributed checkpoints, against plain models."""

import json
import urllib.request

import frameworks_job
import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from twins import Net, assert_close, batch, torchrun

import hotrow
from hotrow import InvalidArgument
from hotrow.torch import CombinedOptimizer, SparseOptimizer


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    done = torchrun(2, frameworks_job.__file__, cwd=folder)
    found = [json.loads(path.read_text()) for path in folder.glob("outcomes*")]
    assert len(found) == 2, done.stderr
    return found


@pytest.mark.parametrize("scenario", frameworks_job.SCENARIOS)
def test_on_two_ranks(outcomes, scenario):
    assert [each.get(scenario) for each in outcomes] == ["passed"] * 2


class Task(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net, self.losses = net, []

    def training_step(self, ids):
        self.losses.append(loss := self.net(ids))
        return loss

    def configure_optimizers(self):
        optimizer = self.net.optimizer()
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def fit_twice(client, prefix, folder, **options):
    """Returns the losses of an epoch, and of another by a new model that resumes from the first."""
    losses, path = [], None
    loader = torch.utils.data.DataLoader(batch(0, 48), batch_size=6)
    for epochs in (1, 2):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            default_root_dir=folder,
            gradient_clip_val=0.5,
            accumulate_grad_batches=2,
            logger=False,
            enable_progress_bar=False,
            **options,
        )
        trainer.fit(task := Task(Net(client, f"{prefix}{epochs}")), loader, ckpt_path=path)
        losses += [loss.detach() for loss in task.losses]
        path = trainer.checkpoint_callback.best_model_path
    return losses


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_lightning_optimizes_clips_schedules_and_resumes(client, name, tmp_path, precision):
    found = fit_twice(client, name(), tmp_path / "ours", precision=precision)
    expected = fit_twice(None, "", tmp_path / "plain", precision=precision)
    assert len(found) == 16
    assert_close(found, expected, **({"rtol": 0.02} if precision != "32-true" else {}))


def test_accelerate_accumulates_clips_and_resumes(client, name, tmp_path):
    def run(client, folder):
        losses = []
        for steps in (range(4), range(4, 8)):
            accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
            net = Net(client, name())
            net, optimizer = accelerator.prepare(net, net.optimizer())
            if losses:
                accelerator.load_state(folder)
            for step in steps:
                with accelerator.accumulate(net):
                    accelerator.backward(loss := net(batch(step)))
                    if accelerator.sync_gradients:
                        accelerator.clip_grad_norm_(net.parameters(), 0.5)
                    optimizer.step()
                    optimizer.zero_grad()
                losses.append(loss.detach())
            accelerator.save_state(folder)
        return losses

    assert_close(run(client, tmp_path / "ours"), run(None, tmp_path / "plain"))


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_takes_the_optimizers_apart(embedded, tmp_path):
    """Unlike Adagrad, Adam makes a parameter's state at its first gradient."""

    def train(steps):
        for step in steps:
            net.zero_grad()
            (loss := net(batch(step))).backward()
            for optimizer in optimizers:
                optimizer.step()
        return loss.detach()

    losses = []
    for prefix in "xy":
        net = Net(embedded, prefix)
        optimizers = [torch.optim.Adam(net.parameters()), SparseOptimizer(net, hotrow.Adam())]
        if not losses:
            train(range(2))
        state = dict(zip("mo", get_state_dict(net, optimizers), strict=True))
        (dcp.load if losses else dcp.save)(state, checkpoint_id=tmp_path)
        set_state_dict(net, optimizers, model_state_dict=state["m"], optim_state_dict=state["o"])
        losses.append(train(range(2, 5)))
    assert losses[0] == losses[1]


def test_a_combined_optimizer_skips_an_overflow_as_one(embedded):
    results = []
    for net in (Net(embedded), Net()):
        optimizer, scaler = net.optimizer(), torch.amp.GradScaler("cpu")
        for step in range(4):
            optimizer.zero_grad()
            overflow = net.words(batch(9)).sum() * 1e38 if step == 1 else 0
            scaler.scale((loss := net(batch(step))) + overflow).backward()
            scaler.step(optimizer)
            scaler.update()
        results.append((loss.detach(), scaler.get_scale()))
    assert_close(*results)


def test_a_combined_optimizer_refuses_what_it_cannot_do(embedded):
    optimizer = Net(embedded).optimizer()
    dense, sparse = optimizer.optimizers
    for call, message in [
        (lambda: CombinedOptimizer([dense, sparse]), "takes optimizers"),
        (lambda: CombinedOptimizer(dense, dense), "would step twice"),
        (lambda: optimizer.add_param_group({"params": []}), "add the group to one"),
        (lambda: optimizer.load_state_dict(dense.state_dict()), "groups of sizes"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            call()


def test_a_lone_workers_shard_serves_metrics():
    with hotrow.torch.connect(device="cpu", metrics="127.0.0.1:0") as client:
        client.table("t", 1).pull([1, 2, 3])
        url = f"http://{client.metrics_address}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, timeout=30
        ) as page:
            assert 'hotrow_table_rows{table="t",shard="0"} 3' in page.read().decode()
    with pytest.raises(InvalidArgument, match="give the servers --metrics"):
        hotrow.torch.connect("127.0.0.1:1", metrics="127.0.0.1:0")
