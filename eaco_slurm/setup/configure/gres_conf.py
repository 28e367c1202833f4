"""gres.conf: two lines for each GPU, in place of what the site had for these nodes."""

from collections.abc import Iterator

from eaco_slurm.setup import models
from eaco_slurm.setup.conf_files import Line
from eaco_slurm.setup.configure import topology
from eaco_slurm.setup.configure.draft import Draft
from eaco_slurm.setup.configure.nodes import GPU_KINDS, Group
from eaco_slurm.slurm.formats.hostlists import compress, hosts


def describe_gpus(draft: Draft, group: Group, other_nodes: set[str], layout: topology.Layout) -> None:
    ours = set(hosts(group.hostlist))
    applying = [line for line in draft.conf.lines if ours & _nodes(line, ours)]
    old = [line for line in applying if _is_replaced(line)]
    new = list(_lines(group, layout, applying))
    if [line.text.split() for line in old] == [text.split() for text in new]:
        return
    for line in old:
        if rest := _nodes(line, other_nodes) - ours:
            draft.put(line, "NodeName", compress(rest))
        else:
            draft.comment_out(line)
    for text in new:
        draft.add(text)


def _nodes(line: Line, unnamed: set[str]) -> set[str]:
    return set(hosts(line.values["nodename"])) if "nodename" in line.values else unnamed


def _is_replaced(line: Line) -> bool:
    """An `AutoDetect` for the whole cluster stays, since a node's own overrides it."""
    if "name" in line.values:
        return line.values["name"].lower() in GPU_KINDS
    return "nodename" in line.values


def _lines(group: Group, layout: topology.Layout, before: list[Line]) -> Iterator[str]:
    detected = any("autodetect" in line.values for line in before)
    own_flags = (line.values.get("flags") for line in before if line.values.get("name", "").lower() == "gpu")
    # With no flag, Slurm would also set the variables of AMD's and Intel's GPUs, which AutoDetect had left out.
    flags = next(filter(None, own_flags), "nvidia_gpu_env" if detected else "")
    start = f"NodeName={group.hostlist}"
    if detected:
        start += " AutoDetect=off"
    for card in group.cards:
        known = {"Cores": topology.cores(card, layout), "Links": topology.links(card, group.cards), "Flags": flags}
        extras = "".join(f" {key}={value}" for key, value in known.items() if value)
        yield f"{start} Name=gpu Type={group.type_of(card)} File=/dev/nvidia{card.slot}{extras}"
    for card in group.cards:
        yield f"{start} Name=shard Type={group.type_of(card)} File=/dev/nvidia{card.slot} Count={models.SHARDS}"
