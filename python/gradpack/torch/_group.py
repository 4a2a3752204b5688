"""What gradpack needs of the caller's process group, and the Gloo groups that it opens beside it."""

import os
import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from gradpack._native import Error

HOST = torch.device("cpu")


def resolve(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise Error("this rank is in no such group; has torch.distributed.init_process_group been called?")
    return group


def largest(values: list[int], group: dist.ProcessGroup, device: torch.device) -> list[int]:
    """Each value's maximum over the ranks. It travels on the host if the group can, else on `device`."""
    kinds = [kind.type for kind in group._device_types] or ["cpu"]
    if "cpu" in kinds:
        device = HOST
    elif device.type not in kinds:
        device = group.bound_device_id or torch.device(kinds[0])
    tensor = torch.tensor(values, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
    return tensor.tolist()


def backend_options(group: dist.ProcessGroup) -> dict[str, Any]:
    """The live options of the group's backend for each kind of device. Some backends have none."""
    found = {}
    for device in group._device_types:
        backend = group._get_backend(device)
        # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps each backend.
        backend = getattr(backend, "wrapped_pg", backend)
        try:
            found[device.type] = backend.options
        except (AttributeError, RuntimeError):
            found[device.type] = None
    return found


def is_encrypted(group: dist.ProcessGroup) -> bool:
    """Whether the group runs on NCCL with TLS. One key, from any group or the environment, holds for all."""
    groups = [group]
    if "nccl" in str(dist.get_backend(group) if group in distributed_c10d._world.pg_map else ""):
        if os.environ.get("TORCH_NCCL_ENCRYPTION_PSK"):
            return True
        groups += distributed_c10d._world.pg_map
    options = (options for group in groups for options in backend_options(group).values())
    return any(getattr(each, "encryption_psk", None) is not None for each in options)


class SideGroup:
    """Gloo connections that nothing else uses. On the caller's, our messages would interleave with theirs."""

    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        self._options = backend_options(group)
        needs_tls = is_encrypted(group)
        would_leak = needs_tls and os.environ.get("GLOO_DEVICE_TRANSPORT") != "TCP_TLS"
        # Groups can share a store, and a store can outlive a restart. Only a name that the members have
        # just agreed on, through the group itself, pairs them and no others.
        *name, would_leak_anywhere = largest(
            [secrets.randbits(63), secrets.randbits(63), would_leak], group, device
        )
        if would_leak_anywhere:
            raise Error(
                "the process group encrypts its traffic, and gradpack's Gloo connections would not; "
                "give Gloo TLS on every rank, with GLOO_DEVICE_TRANSPORT=TCP_TLS and its certificates"
            )
        has_store = hasattr(group, "get_group_store")
        store = group.get_group_store() if has_store else distributed_c10d._get_process_group_store(group)
        gloo: Any = dist.ProcessGroupGloo
        settings: Any = self.timeout()
        # The caller's own Gloo devices carry its choice of interface and transport, TLS included.
        if not needs_tls and (devices := getattr(self._options.get("cpu"), "_devices", None)):
            settings = gloo._Options()
            settings._devices, settings._timeout = devices[:1], self.timeout()
        self._rank, prefix = group.rank(), f"gradpack/{name[0]:x}-{name[1]:x}"
        # Gloo's thread spins while a sender holds the connection that it wants to read, and on a busy core it
        # keeps that sender off for a whole time slice. So each direction has a connection of its own.
        self._down, self._up = (
            gloo(dist.PrefixStore(f"{prefix}/{direction}", store), self._rank, group.size(), settings)
            for direction in ("down", "up")
        )

    def timeout(self) -> timedelta:
        """The caller's, which can change at any time."""
        timeouts = [options._timeout for options in self._options.values() if hasattr(options, "_timeout")]
        return min(timeouts, default=dist.default_pg_timeout)

    def send(self, message: Any, peer: int, tag: int) -> dist.Work:
        gloo = self._up if peer > self._rank else self._down
        return gloo.send([torch.frombuffer(message, dtype=torch.uint8)], peer, tag)

    def receive(self, room: Any, peer: int, tag: int) -> dist.Work:
        """`room` must have the message's exact length: some of Gloo's transports abort the process if not."""
        gloo = self._down if peer > self._rank else self._up
        return gloo.recv([torch.frombuffer(room, dtype=torch.uint8)], peer, tag)

    def hang_up(self, peer: int, unused_tag: int) -> None:
        """Gloo has no call for this, but its TCP transport does it when a receive times out."""
        for gloo in (self._down, self._up):
            with suppress(RuntimeError):
                room = torch.empty(1, dtype=torch.uint8, device=HOST)
                gloo.recv([room], peer, unused_tag).wait(timedelta(milliseconds=1))
