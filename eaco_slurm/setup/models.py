"""The names of GPU models, and of the gres types that they are split into."""

import re
from collections.abc import Iterable

from eaco_slurm.errors import EacoError
from eaco_slurm.slurm.formats import gres

SHARDS = 4  # on each GPU
_BRANDS = ("nvidia", "tesla", "geforce", "quadro")


def of_product(name: str) -> str:
    """`Tesla V100-SXM2-32GB` is `v100`, and `NVIDIA GeForce RTX 4090` is `rtx4090`."""
    words = _words(name)
    for place, word in enumerate(words):
        if not word.isalpha():
            suffixes = [later for later in words[place + 1 :] if later in ("ti", "super", "ada")]
            series = words[:place] if word.isdigit() else []
            return "".join([*series, word, *suffixes])
    return "".join(words)


def of_variant(name: str) -> str:
    """`NVIDIA A100-SXM4-80GB` is `a100_sxm4_80gb`, which tells it from the other sizes."""
    short, words = of_product(name), _words(name)
    return short if "".join(words) == short else "_".join(words)


def own_feature(model: str) -> str:
    """What marks the model's nodes where the site has given its plain name to others too."""
    return f"only_{model}"


def checked(model: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", model, re.ASCII):
        raise EacoError(f"{model!r} cannot name a GPU model; give --model letters and digits, as in --model a100")
    return model


def gpu_types(listing: str) -> list[str]:
    """The types of the GPUs in a node's `Gres`. An untyped GPU's is empty."""
    plain = listing.replace(":no_consume", "")
    return list(dict.fromkeys(item.type for item in gres.parse(plain) if item.name.lower() == "gpu"))


def split_model(listing: str) -> str | None:
    """The model, if the node's `Gres` gives each GPU a type of its own, from MODEL_0 up."""
    types = gpu_types(listing)
    first = gres.device_type(types[0]) if types else None
    if not first:
        return None
    model, _ = first
    expected = {f"{model}_{slot}" for slot in range(gres.count(listing, "gpu"))}
    return model if set(types) == expected else None


def named_in(tres: str, models: Iterable[str]) -> list[str]:
    """Those of `models` that a list of TRES gives a number, as in `gres/gpu:v100=2`."""
    return sorted(model for model in models if re.search(rf"(?i)gres/gpu:{re.escape(model)}=[\d.]", tres))


def weight(weights: str, resource: str) -> str | None:
    """What `TRESBillingWeights` charges for a resource."""
    found = re.search(rf"(?i)(?:^|,)\s*{re.escape(resource)}=([^,]+)", weights)
    return found[1] if found else None


def _words(product: str) -> list[str]:
    return [word for word in re.findall(r"[a-z0-9]+", product.lower()) if word not in _BRANDS]
