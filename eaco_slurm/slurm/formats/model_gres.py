"""The gres by which Slurm counts the GPUs of a model, once each device has a type of its own.

Where a site tracks `gres/gpu:a100`, job_submit.lua adds one `gres/model_a100` for each such GPU that a job asks for.
The model is in its name and not its type: Slurm 24.11 allocates none of a typed count that is asked for by job or task.
"""

from eaco_slurm.slurm.formats import gres

PREFIX = "model_"


def name(model: str) -> str:
    return PREFIX + model.lower()


def tres(model: str) -> str:
    return f"gres/{name(model)}"


def model_in(*listings: str) -> str:
    """In lower case. Empty if the request has no such gres."""
    items = (item for listing in listings if PREFIX in listing for item in gres.parse(listing))
    return next((item.name.removeprefix(PREFIX) for item in items if item.name.startswith(PREFIX)), "")
