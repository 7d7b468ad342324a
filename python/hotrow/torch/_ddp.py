"""What DDP needs beyond the shards' averaging.

A rank that has run out of data pauses, so no step waits for it. One whose backward() reaches no
table still takes part in the step.
"""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.join import Joinable, JoinHook
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves

from hotrow.errors import InvalidArgument
from hotrow.torch._collection import Collection
from hotrow.torch._compile import uncompiled
from hotrow.torch._gradients import ClientGradients
from hotrow.torch._table_module import table_modules


class PauseHook(JoinHook):
    def __init__(
        self, jobs: Iterable[ClientGradients], joinable: Joinable, wrapped: JoinHook
    ) -> None:
        self._jobs = list(jobs)
        self._group = joinable.join_process_group
        self._device = joinable.join_device
        self._wrapped = wrapped
        for job in self._jobs:
            job.is_joining = True

    def main_hook(self) -> None:
        for job in self._jobs:
            job.set_paused(True)
        self._wrapped.main_hook()

    def post_hook(self, is_last_joiner: bool) -> None:
        self._wrapped.post_hook(is_last_joiner)
        for job in self._jobs:
            job.set_paused(False)
            job.is_joining = False
        # Without a barrier, a step could begin while a rank is still paused. dist.barrier() would
        # use PyTorch's current GPU, which need not be this rank's.
        token = torch.zeros(1, device=self._device)
        dist.all_reduce(token, group=self._group)
        token.item()


def _notice_ddp(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Hooks into a DDP that wraps tables, so that a training loop need not change."""
    if not isinstance(parent, DistributedDataParallel) or child is None:
        return
    modules = table_modules(child)
    gradients = {module._gradient for module in modules}
    jobs = {each.job for each in gradients}
    if not jobs:
        return
    ranks = parent.process_group.size()
    for module in modules:
        client = module._client
        is_alone = client.world_size == 1 and client.updates == "sync"
        if ranks > 1 and is_alone and module.trainable.requires_grad:
            raise InvalidArgument(
                f"table '{module.table.name}' has a client with a world size of 1, so its "
                "gradients would not be averaged over the ranks; connect with "
                "hotrow.torch.connect()"
            )
    # The shards average the rows' gradients, and a collection's call reaches only one `trainable`.
    ignored: set[Tensor] = {each.parameter for each in gradients}
    for each in child.modules():
        if isinstance(each, Collection):
            flags = each._features.flags()
            first = next((place for place, flag in enumerate(flags) if flag.requires_grad), 0)
            each._features.first_choice = first
            ignored.update(flag for flag in flags if flag is not flags[first])
    for name, parameter in child.named_parameters(remove_duplicate=False):
        if parameter in ignored:
            # DDP spells a name at the top in both of these ways.
            parent.parameters_to_ignore |= {name, name if "." in name else f".{name}"}
    tables = {job: sum(each.bit for each in gradients if each.job is job) for job in jobs}
    reference: Callable[[], Any] = weakref.ref(parent)

    def join_hook(**options: Any) -> JoinHook:
        if not options.get("divide_by_initial_world_size", True):
            raise InvalidArgument("hotrow's shards always divide by the initial world size")
        ddp = reference()
        return PauseHook(jobs, ddp, type(ddp).join_hook(ddp, **options))

    def open_steps(is_synchronized: bool, gradient: Tensor) -> None:
        for job in jobs:
            has_every_rank = is_synchronized and ranks == job.client.world_size
            job.open_step(on_every_rank=tables[job] if has_every_rank else 0)

    @uncompiled
    def watch_backward(ddp: Any, inputs: object, outputs: object) -> None:
        for output in tree_leaves(outputs):
            if isinstance(output, Tensor) and output.grad_fn is not None:
                output.register_hook(partial(open_steps, ddp.require_backward_grad_sync))

    vars(parent)["join_hook"] = join_hook
    parent.register_forward_hook(watch_backward)


register_module_module_registration_hook(_notice_ddp)
