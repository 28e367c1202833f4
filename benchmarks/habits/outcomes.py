"""How runs ended, by Slurm's accounting and the files that they wrote. EaCO's history is asked only about sharing."""

import io
import json
import re
import tarfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath

import click

from benchmarks.habits.runs import MAIN, Lab, Run
from benchmarks.habits.scripts import CONSENT, FAILS, UNSAFE_TWICE, Habit, Script
from tests.cluster.harness import wait_for

UNDER_WAY = ("PENDING", "RUNNING", "REQUEUED")
DEATHS_OF_COMPANY = {"out_of_memory", "clash"}
NEED_NO_CONSENT = DEATHS_OF_COMPANY | {"memory"}  # a guest must leave a GPU that is nearly full

# The state of each job and the content of each file, by name.
Outcome = dict[str, str]


@dataclass(frozen=True)
class Try:
    state: str
    start_s: int | None  # Slurm 24.11 can lose that of a try that was requeued after its end
    end_s: int | None


@dataclass(frozen=True)
class Repeat:
    """Why a job was started again."""

    codes: frozenset[str]
    reason: str

    @property
    def is_rerun(self) -> bool:
        return self.codes <= DEATHS_OF_COMPANY


def expected(script: Script) -> Outcome:
    """What the script does on GPUs of its own."""
    fails, finished = script.has(*FAILS), f"finished {script.seconds} s of work"
    outcome, rows = {}, []
    for task in script.tasks:
        outcome[MAIN + task] = "FAILED 3:0" if fails else "COMPLETED 0:0"
        outcome |= {f"slurm{task}.log": finished, f"model{task}.pt": "weights"}
        if script.has(Habit.TEE):
            outcome[f"train{task}.log"] = finished
        if script.has(Habit.MKDIR):
            outcome[f"run{task}"] = "a folder"
        rows += [f"run{task},started"] if fails else [f"run{task},started", f"run{task},ended"]
    if script.has(Habit.APPEND):
        outcome["results.csv"] = "; ".join(sorted(rows))
    for kind in script.dependants:
        if fails == (kind == Habit.AFTERNOTOK.value):
            outcome |= {kind: "COMPLETED 0:0", f"{kind}.txt": f"models: {len(script.tasks)}"}
        else:
            outcome[kind] = "CANCELLED 0:0"
    return outcome


def differences(reference: Outcome, outcome: Outcome) -> list[str]:
    names = [name for name in reference | outcome if reference.get(name) != outcome.get(name)]
    return [f"{name} is {outcome.get(name, 'absent')!r}, not {reference.get(name, 'absent')!r}" for name in names]


def essence(name: str, text: str) -> str:
    """A log holds times and speeds, so only its word that the work is done counts. Tasks append in any order."""
    if name.endswith(".log"):
        return "; ".join(sorted(set(re.findall(r"finished \d+ s of work", text)))) or "unfinished"
    return "; ".join(sorted(text.splitlines()))


def show(findings: dict[str, list[str]]) -> None:
    for name, lines in findings.items():
        click.echo("\n  ".join([f"{name}: {len(lines)}", *lines]))


class Records:
    """All that the cluster holds of some runs, once they have left the queue."""

    def __init__(self, lab: Lab, runs: list[Run]) -> None:
        self._lab = lab
        self._ids = [job for run in runs for job in run.ids.values()]
        self.tries = wait_for(self._accounted, "Slurm's accounting to hold every job's end")
        self._files = self._read([run.output for run in runs])
        self.history = json.loads(lab.cluster.sh("eaco report --json", "root"))["jobs"]
        self.shared = {row["job"] for row in self.history if row["shared_s"]}
        self.repeats = {job: self._why_repeated(job) for run in runs for job in run.jobs if len(self.tries[job]) > 1}

    def starts(self, job: str) -> list[int]:
        return [one.start_s for one in self.tries[job] if one.start_s]

    def outcome(self, run: Run) -> Outcome:
        jobs = {MAIN + task: job for task, job in zip(run.script.tasks, run.jobs, strict=True)}
        jobs |= {kind: run.ids[kind] for kind in run.script.dependants}
        states = {name: self.tries[job][-1].state for name, job in jobs.items() if self.tries[job]}
        return states | self._files[run.output]

    def repeated(self, is_rerun: bool) -> list[str]:
        return [f"job {job}: {repeat.reason}" for job, repeat in self.repeats.items() if repeat.is_rerun == is_rerun]

    def broken_rules(self, runs: list[Run]) -> dict[str, list[str]]:
        """The ids of the jobs that were wronged, even if they ended as they should."""
        restarted = {job for job, repeat in self.repeats.items() if repeat.codes - NEED_NO_CONSENT}
        unwilling = [job for run in runs if not run.script.has(*CONSENT) for job in run.jobs]
        return {
            "dependants that ran early": [job for run in runs for job in self._early_dependants(run)],
            "restarted without consent": [job for job in unwilling if job in restarted],
            "stranded": sorted(self._lab.stranded),
        }

    def _early_dependants(self, run: Run) -> list[str]:
        """Those that started before the last try of their job had ended."""
        end_s = max((one.end_s or 0 for job in run.jobs for one in self.tries[job]), default=0)
        dependants = [run.ids[kind] for kind in run.script.dependants]
        return [job for job in dependants if any(start_s < end_s for start_s in self.starts(job))]

    def describe(self, run: Run, found: list[str]) -> str:
        """A run that differs, and what may explain that."""
        repeats = [f"job {job} ran again: {self.repeats[job].reason}" for job in run.jobs if job in self.repeats]
        if repeats and run.script.has(*UNSAFE_TWICE):
            repeats.append("the script is not safe to run twice")
        return "\n    ".join([f"job {run.ids[MAIN]}, {run.script}", *found, *repeats, f"see {run.output}"])

    def _accounted(self) -> dict[str, list[Try]] | None:
        line = f"SLURM_TIME_FORMAT=%s sacct -a -X -D -n -P -o JobID,State,ExitCode,Start,End -j {','.join(self._ids)}"
        tries = defaultdict[str, list[Try]](list)
        for row in self._lab.cluster.sh(line, "root").splitlines():
            job, state, code, start, end = row.split("|")
            start_s, end_s = (int(text) if text.isdigit() else None for text in (start, end))
            tries[job].append(Try(f"{state.split()[0]} {code}", start_s, end_s))
        is_listed = {job.partition("_")[0] for job in tries} >= set(self._ids)
        has_ended = not any(own[-1].state.startswith(UNDER_WAY) for own in tries.values())
        return tries if self._lab.stranded or (is_listed and has_ended) else None

    def _read(self, folders: list[str]) -> dict[str, Outcome]:
        # A checkpoint exists only if EaCO asked for one, which its script invites.
        packed = self._lab.cluster.run("tar", "-cP", "--exclude=*.ckpt", *folders, user="root")
        assert packed.returncode == 0, packed.stderr
        files: dict[str, Outcome] = {folder: {} for folder in folders}
        with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
            for member in archive:
                if member.name not in files:
                    path, content = PurePosixPath(member.name), archive.extractfile(member)
                    text = essence(path.name, content.read().decode(errors="replace")) if content else "a folder"
                    files[str(path.parent)][path.name] = text
        return files

    def _why_repeated(self, job: str) -> Repeat:
        decisions = json.loads(self._lab.cluster.sh(f"eaco explain --json {job}", "root"))["decisions"]
        causes = [one for one in decisions if one["action"] in ("restart", "rerun", "move")]
        if not causes:
            return Repeat(frozenset({"unknown"}), "eaco explain gives no reason")
        return Repeat(frozenset(one["code"] for one in causes), "; ".join(one["reason"] for one in causes))
