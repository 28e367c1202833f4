"""Which parts of a command vary between runs of one workload.

Keeping too much costs one run alone. Dropping too much lets a small job vouch for a large one's memory. So a part is
dropped only if both its name and its value fit a rule here.

`former_role` and its patterns must stay as they are, since histories hold digests made by them. Add rules to `role`.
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
    DOUBTFUL = "most likely a seed or a label, so a run with another value vouches only with ample headroom"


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
# This and _MODEL_SIZE are compiled only for the commands that have a checkpoint.
_CHECKPOINT = rf"(save_)?(checkpoints?|ckpt)({_PLACE})?|resume(_from)?(_checkpoint)?"

_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?|\$.+", re.IGNORECASE)
_MODEL_SIZE = r"(?<![a-z0-9])(\d+(?:\.\d+)?[bm]|tiny|small|base|medium|large|x+l|huge|(?:[a-z]*net|vgg)\d+)(?![a-z0-9])"
_STAMP = re.compile(
    r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"
    r"|(?<!\d)20[1-9]\d[-_/.]?(0[1-9]|1[0-2])[-_/.]?[0-3]\d([-_/T]?[0-2]\d[-_:.]?[0-5]\d([-_:.]?[0-5]\d)?)?(?!\d)"
    r"|(?<=/)tmp\.?\w{8,10}(?![^/.])"
    r"|(?<![a-zA-Z])(run|job|seed|fold)[-_]?\d+(?![a-zA-Z\d])"
)
PROGRAMS = (".py", ".sh", ".jl", ".R", ".ipynb")
CONFIGS = (".yaml", ".yml", ".toml", ".cfg", ".conf", ".ini", ".gin")

# Plain sets, since every submission waits for a pattern to compile.
_ROLLOUT = {"num_steps", "n_steps", "nsteps", "numsteps"}  # in reinforcement learning these size a buffer
_SWITCHES = {"verbose", "verbosity", "quiet", "progress", "no_progress", "progress_bar", "no_progress_bar"}
_SWITCHES |= {"disable_tqdm", "wandb", "use_wandb", "no_wandb", "tensorboard", "unbuffered"}
_REMARKS = {"comment", "note", "notes", "desc", "description", "log_level", "loglevel", "logging_level", "report_to"}
_REMARKS |= {"pythonunbuffered", "pythonfaulthandler", "nccl_debug", "tf_cpp_min_log_level", "hydra_full_error"}
_NAMES = {"name", "tag", "label", "title", "project", "project_name", "group", "suffix", "id", "run_label", "run_tag"}
_OFTEN = {"interval", "freq", "frequency", "every", "steps", "every_n_steps"}


def role(name: str, value: str) -> Role:
    """The role of an option, a `name=value` word, a shell variable or a key of a config file."""
    key = name.lstrip("-+").lower().replace("-", "_")
    last = key.rpartition(".")[2]
    if last in _ROLLOUT:
        return Role.WORKLOAD
    former = former_role(name, value)
    if former is not Role.WORKLOAD or len(value) > _MAX_VALUE or value.endswith(PROGRAMS + CONFIGS):
        return former
    if not name:
        is_switch = value.startswith("--") and value[2:].replace("-", "_") in _SWITCHES
        return Role.LABEL if is_switch else Role.WORKLOAD
    is_number = value.isdecimal() and len(value) < 20
    if last in _SWITCHES:  # any other value is the next argument
        return Role.LABEL if is_number or value.lower() in ("true", "false") else Role.WORKLOAD
    if last in _REMARKS or key.startswith(("wandb_", "wandb.", "tqdm_")):
        return Role.LABEL
    verb, _, often = last.partition("_")
    if is_number and often in _OFTEN and verb in ("log", "logging", "print", "save", "checkpoint", "ckpt"):
        return Role.LABEL if verb in ("log", "logging", "print") else Role.TUNING
    if name == "-s" and is_number:
        looks_like_size = int(value) >= 64 and int(value) % 32 == 0
        return Role.WORKLOAD if looks_like_size else Role.DOUBTFUL
    if last in _NAMES and (key == last or key.startswith(("run.", "logger.", "logging.", "experiment."))):
        return Role.DOUBTFUL
    return Role.WORKLOAD


def former_role(name: str, value: str) -> Role:
    """As release 6e2c59a had it."""
    if not name or len(name) > _MAX_NAME or len(value) > _MAX_VALUE or value.endswith(PROGRAMS + CONFIGS):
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
    may_be_checkpoint = "checkpoint" in last or "ckpt" in last or "resume" in last
    if may_be_checkpoint and re.fullmatch(_CHECKPOINT, last) and (is_path or last.endswith("dir")):
        return Role.CHECKPOINT
    if _LABEL.fullmatch(whole) or (is_path and last in _LABEL_IF_PATH):
        return Role.LABEL
    return Role.WORKLOAD


def model_size(path: str) -> str:
    """What a checkpoint's path gives away of its model's size, such as `7b`."""
    return " ".join(re.findall(_MODEL_SIZE, without_stamps(path).lower()))


def model_variant(path: str) -> str:
    """The size that some families give as one letter, such as `vit_h` and `yolov8n`."""
    letters = (
        r"(?<![a-z])(?:(?:vit|deit|swin|convnext|hiera)[-_]?[tsblhg]|yolov?\d+[nsmlx]|efficientnet[-_]?b\d)(?![a-z])"
    )
    return " ".join(re.findall(letters, path.lower()))


def loads_checkpoint(name: str) -> bool:
    """Whether an option of the role CHECKPOINT may name a model to start from, and not the run's own state."""
    return not any(word in name.lower() for word in ("save", "resume", "dir", "folder", "root", "prefix"))


def without_stamps(word: str) -> str:
    """`word` with its dates, UUIDs, temporary names and run numbers masked, unless they name what is run."""
    if len(word) > _MAX_VALUE or word.endswith((*CONFIGS, ".json", ".pkl", ".pickle", ".sh")):
        return word
    if word.endswith(PROGRAMS):
        folder, slash, program = word.rpartition("/")
        return _STAMP.sub("*", folder) + slash + program
    return _STAMP.sub("*", word)
