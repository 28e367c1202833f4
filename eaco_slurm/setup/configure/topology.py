"""The `Cores` and `Links` of gres.conf, which `AutoDetect` no longer fills in once each GPU has a type of its own."""

from collections.abc import Sequence
from pathlib import Path

from eaco_slurm.agent.gpu.nvml import Card

CPU_FOLDER = Path("/sys/devices/system/cpu")
Layout = dict[int, tuple[int, str]]  # by CPU as Linux numbers it: its socket, and what names its core


def read_layout(folder: Path = CPU_FOLDER, slurmd_parameters: str = "") -> Layout:
    """Of the CPUs that are online."""
    return {
        int(topology.parent.name.removeprefix("cpu")): (
            _socket(topology.parent, slurmd_parameters.lower()),
            (topology / "thread_siblings_list").read_text(),
        )
        for topology in folder.glob("cpu[0-9]*/topology")
        if (topology / "thread_siblings_list").exists()
    }


def _socket(cpu: Path, slurmd_parameters: str) -> int:
    """A site can have Slurm take a NUMA node, or the cores of one L3 cache, for a socket."""
    if "numa_node_as_socket" in slurmd_parameters and (numa := next(cpu.glob("node[0-9]*"), None)):
        return int(numa.name.removeprefix("node"))
    if "l3cache_as_socket" in slurmd_parameters and (cache := cpu / "cache/index3/id").exists():
        return int(cache.read_text())
    return int((cpu / "topology/physical_package_id").read_text())


def cores(card: Card, layout: Layout) -> str:
    """Slurm numbers cores socket by socket, and drains a node if a GPU has part of a socket. Empty for all or none."""
    sockets = sorted(socket for socket, _ in set(layout.values()))
    close = {layout[cpu][0] for cpu in card.cpus if cpu in layout}
    if close == set(sockets):
        return ""
    firsts = {socket: sockets.index(socket) for socket in sorted(close)}
    return ",".join(f"{first}-{first + sockets.count(socket) - 1}" for socket, first in firsts.items())


def links(card: Card, cards: Sequence[Card]) -> str:
    """Slurm numbers GPUs by where the -1 stands, so these go by slot and not, as Slurm's own do, by the PCI bus."""
    if not any(other.bus in one.links for one in cards for other in cards):
        return ""
    return ",".join("-1" if other is card else str(card.links.count(other.bus)) for other in cards)
