"""A network namespace for each rank, on a bridge, with a token bucket on what it sends. Needs root."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

INTERFACE = "gradpack0"
CLONE_NEWNET = 0x40000000


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


@contextmanager
def link(ranks: int, mbit: int) -> Iterator[list[str]]:
    """Yields each rank's namespace. Deleting the namespaces on exit takes their interfaces with them."""
    hub, *ends = (f"gradpack-{os.getpid()}-{name}" for name in ["hub", *range(ranks)])
    with ExitStack() as undo:
        for namespace in [hub, *ends]:
            run(f"ip netns add {namespace}")
            undo.callback(run, f"ip netns delete {namespace}")
        run(f"ip -n {hub} link add bridge0 up type bridge")
        for rank, end in enumerate(ends):
            run(f"ip -n {hub} link add port{rank} type veth peer name {INTERFACE} netns {end}")
            run(f"ip -n {hub} link set port{rank} master bridge0 up")
            run(f"ip -n {end} address add 10.77.0.{rank + 1}/24 dev {INTERFACE}")
            run(f"ip -n {end} link set {INTERFACE} up")
            # A millisecond of credit: a larger bucket would let a small message cross at no cost.
            bucket = f"rate {mbit}mbit burst {max(mbit * 125, 4000)} limit 8mb"
            run(f"tc -n {end} qdisc add dev {INTERFACE} root tbf {bucket}")
        yield ends


def enter(namespace: str) -> None:
    """Moves this thread, and the threads it starts, to one end of the link, and points Gloo at it."""
    with open(f"/run/netns/{namespace}") as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), f"cannot enter the namespace {namespace}")
    os.environ["GLOO_SOCKET_IFNAME"] = INTERFACE


def bytes_sent() -> int:
    """The kernel's count for this end, with Ethernet, IP and TCP headers and acknowledgements."""
    counters = Path("/proc/thread-self/net/dev").read_text().partition(f"{INTERFACE}:")[2]
    return int(counters.split()[8])
