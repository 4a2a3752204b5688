"""The channel assumes only what every torch and every Gloo transport promise."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from ranks import LOOPBACK, hooked, network, run_ranks, train

import gradpack
from gradpack.torch import _channel, _group, all_reduce
from gradpack.torch._channel import Channel
from gradpack.torch._group import HOST, SideGroup


def test_open_rounds_carry_messages_of_any_length_in_reused_memory():
    lengths = [0, 1, 32, 33, 100_000]

    def message(sender, receiver, length):
        return bytearray([16 * sender + receiver]) * length

    def rank(me):
        channel, peers, places = Channel(dist.group.WORLD, HOST), [(me + 2) % 3, (me + 1) % 3], []
        for _ in range(3):
            with channel.in_use():
                for length in lengths:
                    channel.start([(p, message(me, p, length)) for p in peers], [(p, 200_000) for p in peers])
                for length in lengths:
                    received = channel.finish()
                    assert [bytes(each) for each in received] == [message(p, me, length) for p in peers]
            places.append(received[0].ctypes.data)
        assert places[1] == places[2]

    run_ranks(3, rank)


def test_a_round_starts_without_waiting_for_the_peer():
    def rank(me):
        channel = Channel(dist.group.WORLD, HOST)
        with channel.in_use():
            for turn in range(2):
                if turn == me:
                    for _ in range(3):
                        channel.start([(1 - me, bytearray(1000))], [(1 - me, 1000)])
                dist.barrier()
            assert [len(channel.finish()[0]) for _ in range(3)] == [1000] * 3

    run_ranks(2, rank, timeout=10)


@pytest.mark.parametrize("exchange", ["gather", "scatter"])
def test_every_receive_has_the_length_of_its_send(exchange):
    def rank(me):
        log = {"send": {}, "receive": {}}

        def logged(name, call):
            def method(side, buffer, peer, tag):
                ends = (me, peer) if name == "send" else (peer, me)
                log[name].setdefault((*ends, tag), []).append(len(buffer))
                return call(side, buffer, peer, tag)

            return method

        for name in log:
            setattr(SideGroup, name, logged(name, getattr(SideGroup, name)))
        train(hooked(network(), "THRESHOLD:threshold=0.003", exchange=exchange)[0], range(3))
        return log

    logs = run_ranks(3, rank)
    sent, received = ({k: v for log in logs for k, v in log[name].items()} for name in ("send", "receive"))
    for key, lengths in received.items():
        # A rank may be waiting for one more header.
        if key[2] == _channel.HEADER_TAG and len(lengths) == len(sent[key]) + 1:
            assert lengths.pop() == _channel.HEADER.size
    assert sent == received and len(set(sent[0, 1, _channel.MESSAGE_TAG])) > 3


def test_a_message_past_its_bound_is_refused_before_any_room_is_made():
    def rank(me):
        channel = Channel(dist.group.WORLD, HOST)
        with pytest.raises((gradpack.Error, RuntimeError)) as caught, channel.in_use():
            channel.start([(1 - me, bytearray(100 + me))], [(1 - me, 100)])
            channel.finish()
        dist.barrier()
        return str(caught.value)

    assert "rank 1 is damaged or out of turn: it claims 101 bytes" in run_ranks(2, rank)[0]


def test_peers_hear_of_a_failure_where_a_timeout_closes_nothing():
    def rank(me):
        channel = Channel(dist.group.WORLD, HOST)
        if me == 1:
            _channel.NOTICE_TIME *= 200
            SideGroup.hang_up = lambda *_: None
            channel.fail("out of memory")
        else:
            with pytest.raises(gradpack.Error, match="failed on rank 1"):
                channel.gather(b"x")
        dist.barrier()

    run_ranks(2, rank)


def test_groups_that_share_a_store_are_not_mixed_up():
    def rank(me):
        group, _ = dist.new_subgroups(2)
        shared = dist.distributed_c10d._get_default_store()
        dist.ProcessGroup.get_group_store = dist.distributed_c10d._get_process_group_store = lambda _: shared
        # So that ranks 0 and 3 are the first to publish their addresses.
        time.sleep(0.3 * (me in (1, 2)))
        all_reduce(tensor := torch.tensor([10.0**me]), "EXACT", group)
        return tensor.item()

    assert run_ranks(4, rank) == [5.5, 5.5, 550, 550]


def test_a_group_whose_backend_has_no_options():
    def rank(me):
        dist.ProcessGroup._get_backend = lambda *_: object()
        all_reduce(tensor := torch.tensor([float(me)]), "EXACT")
        return tensor.item()

    assert run_ranks(2, rank) == [0.5, 0.5]


@pytest.mark.parametrize("source", ["option", "environment", "another group"])
def test_an_encrypted_group_is_refused_on_every_rank(source):
    def rank(me):
        group, real = dist.new_group(), _group.backend_options
        keyed = {"option": group, "another group": dist.group.WORLD}.get(source)
        if me == 1:
            dist.get_backend = lambda _: "nccl"
            _group.backend_options = lambda g: (
                {"cuda": SimpleNamespace(encryption_psk="k")} if g is keyed else real(g)
            )
            if source == "environment":
                os.environ["TORCH_NCCL_ENCRYPTION_PSK"] = "k"
        with pytest.raises(gradpack.Error, match="encrypts its traffic"):
            all_reduce(torch.ones(3), "EXACT", group)

    run_ranks(2, rank)


def test_the_side_group_takes_the_interface_of_the_caller_s():
    def rank(me):
        os.environ["GLOO_SOCKET_IFNAME"] = "no-such-interface"
        all_reduce(tensor := torch.tensor([float(me)]), "EXACT")
        return tensor.item()

    assert run_ranks(2, rank) == [0.5, 0.5]


def launch(folder, program, rank):
    """A rank in an interpreter of its own, which exits as a user's does."""
    opening = f"""
        import os, sys, time, torch, torch.distributed as dist, gradpack.torch
        from datetime import timedelta
        rank, store = {rank}, dist.FileStore({str(folder / "store")!r})
    """
    code = textwrap.dedent(opening) + textwrap.dedent(program)
    environment = {"PYTHONPATH": str(Path(gradpack.__file__).parents[1]), "GLOO_SOCKET_IFNAME": LOOPBACK}
    return subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | environment, stderr=subprocess.PIPE
    )


def test_a_store_that_outlives_a_restart(tmp_path):
    def attempt(number):
        def rank(me):
            store = dist.FileStore(str(tmp_path / "store"))
            dist.ProcessGroup.get_group_store = dist.distributed_c10d._get_process_group_store = lambda _: (
                store
            )
            all_reduce(tensor := torch.tensor([float(me)]), "EXACT")
            if number == 0 and me == 1:
                os._exit(0)
            if number == 0:
                with pytest.raises(RuntimeError):
                    gradpack.torch.Reducer([tensor], "EXACT")
                os._exit(0)
            return tensor.item()

        return run_ranks(2, rank, timeout=20)

    attempt(0)
    assert b"gradpack" in (tmp_path / "store").read_bytes()
    assert attempt(1) == [0.5, 0.5]


def test_a_rank_whose_backward_fails_exits_while_its_peer_stalls(tmp_path):
    program = """
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(hours=1))
        model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(4)])
        ddp = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01)
        gradpack.torch.register(ddp, "SIGN")
        for _ in range(3):
            ddp(torch.ones(1, 64)).sum().backward()
        time.sleep(3600 * rank)
        model[0].weight.register_hook(lambda _: 1 / 0)
        ddp(torch.ones(1, 64)).sum().backward()
    """
    ranks = [launch(tmp_path, program, rank) for rank in range(2)]
    try:
        error = ranks[0].communicate(timeout=200)[1]
    finally:
        for process in ranks:
            process.kill()
            process.wait()
    assert ranks[0].returncode == 1 and b"ZeroDivisionError" in error
