"""Adds EaCO's Lua plugins and scripts to those that the site has."""

import re
from collections.abc import Iterator
from pathlib import Path

from eaco_slurm import shipped_files
from eaco_slurm.setup import conf_files, scripts
from eaco_slurm.setup.configure.draft import Draft
from eaco_slurm.setup.configure.plan import File, Plan

# Slurm's function in each plugin, and EaCO's.
_HOOKS = {
    "job_submit.lua": {"slurm_job_submit": "submit", "slurm_job_modify": "modify"},
    "cli_filter.lua": {"slurm_cli_pre_submit": "pre_submit"},
}
_CHAIN = """
local site_{ours} = {slurms}
function {slurms}(...)
    local result = site_{ours}(...) or slurm.SUCCESS
    return result == slurm.SUCCESS and eaco.{ours}(...) or result
end
"""
# Slurm's own examples end so, and Lua allows nothing after it.
_LAST_RETURN = re.compile(r"(?m)^return\b[^\n]*(?:\s|--[^\n]*)*\Z")


def add_plugins(plan: Plan, draft: Draft, models: list[str], lease_s: float) -> None:
    for key, name in scripts.PLUGINS.items():
        path = draft.conf.path.with_name(name)
        before = conf_files.read_text(path) if path.exists() else None
        if not re.search(r"\blua\b", draft.conf.get(key)):
            draft.include(key, "lua")
            if before is not None and not scripts.loads_eaco(before):
                plan.steps.append(f"{key}=lua also brings your {path} into use, which Slurm ignores today. Read it.")
        text = _plugin(name, before, models, lease_s)
        if text is None:
            plan.steps.append(f"In {path}, set eaco.models = {scripts.lua_list(models)}.")
        elif text != before:
            plan.files.append(File(path, text, before))


def add_scripts(plan: Plan, draft: Draft) -> None:
    conf = draft.conf
    for key, name in scripts.SCRIPTS.items():
        theirs = [value for line in conf.setting(key) if (value := line.values[key.lower()])]
        if not theirs:
            draft.add(f"{key}={scripts.FOLDER / name}")
        elif not any(scripts.runs(setting, name, conf.path.parent) for setting in theirs):
            plan.steps.append(_how_to_call(key, theirs[-1], scripts.FOLDER / name))


def shipped() -> Iterator[File]:
    for name in (*scripts.PLUGINS.values(), "job_start.lua"):
        yield File(scripts.FOLDER / name, (shipped_files.folder("slurm-conf") / name).read_text(), shipped=True)
    places = {name: scripts.FOLDER / name for name in (*scripts.SCRIPTS.values(), "eaco-job-start")}
    for name, path in (places | {"sbatch": scripts.FOLDER / "shim" / "sbatch"}).items():
        yield File(path, (shipped_files.folder("wrappers") / name).read_text(), shipped=True, executable=True)


def _plugin(name: str, before: str | None, models: list[str], lease_s: float) -> str | None:
    if before is not None and scripts.loads_eaco(before):
        known = scripts.models_in(before)
        return before if set(models) <= set(known) else scripts.with_models(before, sorted({*known, *models}))
    block = f'local eaco = dofile("{scripts.FOLDER / name}")\neaco.models = {scripts.lua_list(models)}\n'
    if name == "job_submit.lua":
        block += f"eaco.lease_s = {round(lease_s)} -- as daemon.lease_s in eaco.toml\n"
    if before is None:
        return block
    block += "".join(_CHAIN.format(slurms=slurms, ours=ours) for slurms, ours in _HOOKS[name].items())
    last_return = _LAST_RETURN.search(before)
    end = last_return.start() if last_return else len(before)
    parts = before[:end].rstrip("\n"), "-- EaCO sees what the functions above accept.\n" + block, before[end:]
    return "\n\n".join(part.rstrip("\n") for part in parts if part) + "\n"


def _how_to_call(key: str, theirs: str, ours: Path) -> str:
    if "*" in theirs:
        return f"Add EaCO's {key} to yours: link {ours} into {Path(theirs).parent}, under a name that {theirs} matches."
    output = ", and let its output through" if key == "TaskProlog" else ""
    return f"Add EaCO's {key} to yours: put the line `{ours}` in {theirs}, ahead of any exit{output}."
