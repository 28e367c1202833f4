from eaco_slurm.agent.gpu.nvml import Card


def cards(order=(0, 1, 2, 3), name="Tesla V100-SXM2-32GB", uuids=None):
    """By slot. `order` lists the slots in the order of the PCI bus."""
    return [
        Card(uuids[slot] if uuids else f"GPU-{slot}", slot, name, (0, order.index(slot), 0), frozenset(), ())
        for slot in sorted(order)
    ]
