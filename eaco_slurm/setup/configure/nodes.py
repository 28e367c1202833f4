"""Finds the nodes that are like this one in slurm.conf, and gives them one gres type for each GPU."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from eaco_slurm.agent.gpu.nvml import Card
from eaco_slurm.errors import EacoError
from eaco_slurm.setup import models
from eaco_slurm.setup.conf_files import Conf, Line, items
from eaco_slurm.setup.configure.draft import Draft
from eaco_slurm.slurm.formats import gres
from eaco_slurm.slurm.formats.hostlists import hosts

GPU_KINDS = ("gpu", "shard", "mps")  # Slurm allows shards or MPS on a node, not both


@dataclass(frozen=True)
class Group:
    """The nodes of one `NodeName` line, which are taken to be built alike."""

    line: Line
    values: dict[str, str]
    model: str
    cards: Sequence[Card]

    @property
    def hostlist(self) -> str:
        return self.values["nodename"]

    def type_of(self, card: Card) -> str:
        return f"{self.model}_{card.slot}"


def find(conf: Conf, node: str, cards: Sequence[Card], model: str | None) -> Group:
    _check_cards(cards)
    for line, values in conf.records("NodeName"):
        if node in hosts(values["nodename"]) + hosts(values.get("nodehostname", "")):
            listing = values.get("gres", "").replace(":no_consume", "")
            if (listed := gres.count(listing.lower(), "gpu")) not in (0, len(cards)):
                raise EacoError(
                    f"slurm.conf gives {node} {listed} GPUs, but NVML shows {len(cards)}; "
                    "correct its Gres, or run this outside a job"
                )
            return Group(line, values, models.checked(model or _model(listing, cards[0])), cards)
    raise EacoError(f"no NodeName line of {conf.path} names {node}; give this node's name in Slurm with --node")


def split(draft: Draft, group: Group) -> None:
    others = [item for item in items(group.values.get("gres", "")) if _name(item) not in GPU_KINDS]
    types = [group.type_of(card) for card in group.cards]
    ours = [*(f"gpu:{name}:1" for name in types), *(f"shard:{name}:{models.SHARDS}" for name in types)]
    if group.model not in (features := _features(group.values)):
        key = "Feature" if "feature" in group.values else "Features"
        draft.put(group.line, key, ",".join([*features, group.model]))
    draft.put(group.line, "Gres", ",".join([*ours, *others]))


def split_models(conf: Conf, group: Group) -> list[str]:
    """Of these nodes, and of those that were set up before."""
    earlier = {model for _, listing in _others(conf, group) if (model := models.split_model(listing))}
    return sorted({group.model, *earlier})


def other_gpu_nodes(conf: Conf, group: Group) -> set[str]:
    return {name for hostlist, listing in _others(conf, group) if models.gpu_types(listing) for name in hosts(hostlist)}


def steps(conf: Conf, group: Group) -> Iterator[str]:
    if any(_name(item) == "mps" for item in items(group.values.get("gres", ""))):
        yield f"{group.hostlist} lose their mps gres, since Slurm allows MPS or shards on a node, but not both."
    for hostlist, listing in _others(conf, group):
        if group.model in models.gpu_types(listing):
            yield (
                f"{hostlist} have {group.model} GPUs too. Run this on one of them as well, or give them the feature "
                f"{group.model}: a request for gpu:{group.model} now goes only to nodes that have it."
            )


def _check_cards(cards: Sequence[Card]) -> None:
    if len(names := sorted({card.name for card in cards})) > 1:
        raise EacoError(f"this node mixes {' and '.join(names)}; EaCO needs one GPU model on a node")
    if (slots := [card.slot for card in cards]) != list(range(len(cards))):
        raise EacoError(f"this node's GPUs are /dev/nvidia{slots}; EaCO needs them numbered from 0 with no gap")


def _model(listing: str, card: Card) -> str:
    """The site's own name for it, so that its users' scripts go on working."""
    if model := models.split_model(listing):
        return model
    types = models.gpu_types(listing)
    if len(types) == 1 and types[0]:
        return types[0]
    return models.of_product(card.name)


def _others(conf: Conf, group: Group) -> Iterator[tuple[str, str]]:
    for line, values in conf.records("NodeName"):
        if line != group.line:
            yield values["nodename"], values.get("gres", "")


def _features(values: dict[str, str]) -> list[str]:
    return items(values.get("features") or values.get("feature", ""))


def _name(item: str) -> str:
    return re.split("[:(]", item)[0].lower()
