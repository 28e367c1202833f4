"""What EaCO needs of Slurm but must not decide for a site, since it changes how every job runs."""

from collections.abc import Iterator

from eaco_slurm.setup import conf_files
from eaco_slurm.setup.conf_files import Conf
from eaco_slurm.setup.configure.nodes import Group

_CONFINE = """\
    slurm.conf:   ProctrackType=proctrack/cgroup
                  TaskPlugin=task/cgroup,task/affinity
    cgroup.conf:  ConstrainDevices=yes"""
_SLEEP = """\
    SuspendProgram=/your/script/that/powers/nodes/off
    ResumeProgram=/your/script/that/powers/nodes/on
    SuspendTime=600
    ResumeTimeout=900"""


def steps(conf: Conf, group: Group) -> Iterator[str]:
    if "cons_tres" not in (select := conf.get("SelectType", "select/cons_tres")):
        yield f"Shards need SelectType=select/cons_tres, and you have {select}. Change it while no job is queued."
    if "extra_constraints" in conf.get("SchedulerParameters").lower():
        yield "Take extra_constraints out of SchedulerParameters: eaco-sbatch marks jobs in --extra."
    if not _is_confined(conf):
        yield f"{_why_confine(group)} Set:\n{_CONFINE}"
    if not _sleeps(conf):
        yield f"A freed node saves energy only while it sleeps or has other work. To let it sleep, set:\n{_SLEEP}"


def _is_confined(conf: Conf) -> bool:
    constrained = conf_files.read_beside(conf.path, "cgroup.conf").get("ConstrainDevices").lower()
    return "cgroup" in conf.get("TaskPlugin") and constrained in ("yes", "true", "1", "up")


def _why_confine(group: Group) -> str:
    if list(group.cards) == sorted(group.cards, key=lambda card: card.bus):
        return "Jobs are not confined to their GPUs, so one can use another's."
    return "You must confine jobs to their GPUs: CUDA numbers this node's differently, and jobs would land on others."


def _sleeps(conf: Conf) -> bool:
    times = [conf.get("SuspendTime"), *(values.get("suspendtime", "") for _, values in conf.records("PartitionName"))]
    return bool(conf.get("SuspendProgram")) and any(time.isdigit() for time in times)
