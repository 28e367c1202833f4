"""The gres by which Slurm counts the GPUs of a model, once each device has a type of its own.

Where a site tracks `gres/gpu:a100`, job_submit.lua adds one `gres/model:a100` for each such GPU that a job asks for.
"""

from eaco_slurm.slurm.formats import gres

NAME = "model"


def tres(model: str) -> str:
    return f"gres/{NAME}:{model}"


def model_in(*listings: str) -> str:
    """Empty if the request has no such gres."""
    items = (item for listing in listings if NAME in listing for item in gres.parse(listing))
    return next((item.type for item in items if item.name == NAME), "")
