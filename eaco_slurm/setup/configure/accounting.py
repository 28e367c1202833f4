"""Has shards counted and billed, since Slurm counts none of them as a GPU."""

from collections.abc import Iterator

from eaco_slurm.setup import models
from eaco_slurm.setup.configure.draft import Draft


def count_shards(draft: Draft, model: str) -> Iterator[str]:
    """Returns what is left to the admin."""
    if "slurmdbd" not in draft.conf.get("AccountingStorageType"):
        yield "There is no slurmdbd, so EaCO cannot see the arguments of plain sbatch jobs, and learns less from them."
        return
    draft.include("AccountingStorageTRES", "gres/gpu", "gres/shard")
    for line in draft.conf.lines:
        if line.kind == "partitionname" and (weights := line.values.get("tresbillingweights")):
            if (per_gpu := models.weight(weights, "gres/gpu")) and not models.weight(weights, "gres/shard"):
                draft.put(line, "TRESBillingWeights", f"{weights},GRES/shard={per_gpu}")
            if models.named_in(weights, [model]):
                yield (
                    f"Partition {line.values['partitionname']} bills gres/gpu:{model}, a type that no GPU has any "
                    "more. Put that weight on gres/gpu and gres/shard, with a partition for each price."
                )
    if f"gres/gpu:{model}" in draft.conf.get("AccountingStorageTRES").lower().split(","):
        yield f"Limits on gres/gpu:{model} stop applying. Move them to gres/gpu; `eaco doctor` lists them."
