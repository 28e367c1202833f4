"""Which parts of a command vary between runs of one workload.

Keeping too much costs one run alone. Dropping too much lets a small job vouch for a large one's memory. So a part is
dropped only if both its name and its value fit a rule here.
"""

import re
from enum import Enum

_MAX_NAME, _MAX_VALUE = 80, 1000  # longer ones are kept as they are, which bounds the patterns' time


class Role(Enum):
    WORKLOAD = "may change memory or speed"
    TUNING = "changes at most the run's length"
    SERIAL = "a seed or an index"
    LABEL = "names the run or its output"
    CHECKPOINT = "written by the run, but it may also be the model that it loads"


_SERIAL = re.compile(
    r"(\w*_)?(seed|random_state|master_port|main_process_port|array_(task_)?(id|index))|(task|job|run)_(id|index|idx)"
    r"|fold|rep|replicate|run"
)
_LENGTH = re.compile(
    r"((max|num|n|total|train|training)_?)*(epochs?|steps|iters?|iterations|updates|episodes|seconds|minutes|hours)"
    r"|total_timesteps|max_time|time_limit|patience"
)
_OPTIMISER = re.compile(
    r"((base|init|initial|min|max|peak)_)?(lr|learning_rate)(_decay|_gamma)?|weight_decay|wd|momentum"
    r"|(adam_)?(beta[12]|eps|epsilon)|label_smoothing|warmup(_steps|_epochs|_iters|_ratio)?|max_grad_norm|grad_clip"
)
_PLACE = r"_?(dir|directory|folder|path|file|root|prefix)"
_LABEL = re.compile(
    rf"out|output|(\w*_)?(out|outputs?|logs?|logging|save|results?|run|work|default_root|tensorboard|tb|tmp){_PLACE}"
    r"|(run|job|exp|experiment)_(name|id)|wandb_(name|id|run_id|run_name|group|project|dir)"
)
_LABEL_IF_PATH = (">", "o", "log", "logs", "save", "save_to", "results", "error", "tee", "mkdir")
_CHECKPOINT = re.compile(rf"(save_)?(checkpoints?|ckpt)({_PLACE})?|resume(_from)?(_checkpoint)?")

_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?|\$.+", re.IGNORECASE)
_MODEL_SIZE = re.compile(
    r"(?<![a-z0-9])(\d+(?:\.\d+)?[bm]|tiny|small|base|medium|large|x+l|huge|(?:[a-z]*net|vgg)\d+)(?![a-z0-9])"
)
_STAMP = re.compile(
    r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"
    r"|(?<!\d)20[1-9]\d[-_/.]?(0[1-9]|1[0-2])[-_/.]?[0-3]\d([-_/T]?[0-2]\d[-_:.]?[0-5]\d([-_:.]?[0-5]\d)?)?(?!\d)"
    r"|(?<=/)tmp\.?\w{8,10}(?![^/.])"
    r"|(?<![a-zA-Z])(run|job|seed|fold)[-_]?\d+(?![a-zA-Z\d])"
)
_PROGRAMS = (".py", ".sh", ".jl", ".R", ".ipynb")
_CONFIGS = (".yaml", ".yml", ".toml", ".cfg", ".conf", ".ini", ".gin")


def role(name: str, value: str) -> Role:
    """The role of an option, a `name=value` word or a shell variable."""
    if not name or len(name) > _MAX_NAME or len(value) > _MAX_VALUE or value.endswith(_PROGRAMS + _CONFIGS):
        return Role.WORKLOAD
    whole = re.sub(r"[-.]", "_", name.lstrip("-+").lower())
    last = whole[-len(name.lstrip("-+").rpartition(".")[2]) :]  # of Hydra's trainer.max_epochs
    if _NUMBER.fullmatch(value):
        if _SERIAL.fullmatch(last):
            return Role.SERIAL
        # diffusion.steps or model.iters is part of the model.
        lengthens = _LENGTH.fullmatch(last) and (last == whole or whole.startswith(("train", "optim", "solver", "run")))
        if lengthens or _OPTIMISER.fullmatch(last):
            return Role.TUNING
        if not value.startswith("$"):
            return Role.WORKLOAD
    is_path = any(mark in value for mark in "/.$")
    if _CHECKPOINT.fullmatch(last) and (is_path or last.endswith("dir")):
        return Role.CHECKPOINT
    if _LABEL.fullmatch(whole) or (is_path and last in _LABEL_IF_PATH):
        return Role.LABEL
    return Role.WORKLOAD


def model_size(path: str) -> str:
    """What a checkpoint's path gives away of its model's size, such as `7b`."""
    return " ".join(_MODEL_SIZE.findall(without_stamps(path).lower()))


def without_stamps(word: str) -> str:
    """`word` with its dates, UUIDs, temporary names and run numbers masked, unless they name what is run."""
    if len(word) > _MAX_VALUE or word.endswith((*_CONFIGS, ".json", ".pkl", ".pickle", ".sh")):
        return word
    if word.endswith(_PROGRAMS):
        folder, slash, program = word.rpartition("/")
        return _STAMP.sub("*", folder) + slash + program
    return _STAMP.sub("*", word)
