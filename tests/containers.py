"""Real Apptainer, which Debian does not package, and an image that borrows its host's programs."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

PREFIX = Path(__file__).parents[1] / "build" / "apptainer"
IN_CLUSTER = "/home/apptainer"  # /home is on every host
# The folders are those on which Apptainer mounts something.
MAKE_IMAGE = "mkdir -p usr etc proc sys dev tmp var/tmp home && for d in bin sbin lib lib64; do ln -sfn usr/$d $d; done"
BORROWED = "/usr,/etc/alternatives,/etc/ld.so.cache"
# Without Apptainer: the same namespaces, private /tmp and environment as its --containall gives.
ISOLATE = """#!/bin/bash
passed=$(env | sed -n 's/^APPTAINERENV_//p')
exec unshare --user --map-current-user --keep-caps --mount --pid --fork --mount-proc --kill-child \\
    sh -c 'mount -t tmpfs none /tmp && exec "$@"' sh env -i PATH="$PATH" $passed "$@"
"""


@cache
def apptainer():
    """Its folder, installed from conda-forge at the first call. None on a host without micromamba."""
    if not (PREFIX / "bin/apptainer").exists():
        if not shutil.which("micromamba"):
            return None
        command = ["micromamba", "create", "--quiet", "--yes", "--prefix", PREFIX, "-c", "conda-forge", "apptainer"]
        subprocess.run(command, check=True)
    return PREFIX


def install(cluster):
    """Two commands that run their arguments in a container, on a cluster whose nodes are confined.

    The first has a user and a mount namespace, as `apptainer exec`. The second has its own pids, /tmp and environment
    too, as with --containall. Both see the job's GPUs and its working folder.
    """
    commands = f"{IN_CLUSTER}/contain", f"{IN_CLUSTER}/contain-all"
    if cluster.run("test", "-x", commands[-1]).returncode == 0:
        return commands
    cluster.admin(f"mkdir -p {IN_CLUSTER}/image && cd {IN_CLUSTER}/image && {MAKE_IMAGE}")
    scripts = '#!/bin/sh\nexec unshare --user --map-current-user --mount "$@"\n', ISOLATE
    if prefix := apptainer():
        _copy(prefix)
        # Without --containall it has the node's /dev, in which a device that is bound again cannot be opened.
        own = f'--containall --bind "$PWD" --cwd "$PWD" {_bind("/dev/nvidia?")}'
        scripts = _apptainer_exec(""), _apptainer_exec(own)
    for command, script in zip(commands, scripts, strict=True):
        script = script.replace("\n", "\nexport APPTAINERENV_CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES\n", 1)
        cluster.sh(f"cat > {command} && chmod 755 {command}", user="root", stdin=script.encode())
    return commands


def _bind(pattern):
    return f'$(find {pattern} -maxdepth 0 -printf "--bind %p " 2>/dev/null)'


def _apptainer_exec(options):
    binds = f"--bind {BORROWED} {_bind('/var/lib/gpu-emulator')}"
    return f'#!/bin/sh\nexec {IN_CLUSTER}/bin/apptainer --silent exec {binds} {options} {IN_CLUSTER}/image "$@"\n'


def _copy(prefix):
    """Apptainer finds its parts from where it lies. Its network plugins and Unicode tables are half of its size."""
    pack = ["tar", "-C", prefix, "--exclude=lib/cni", "--exclude=libicu*", "-c", "bin", "etc", "lib", "libexec", "var"]
    with subprocess.Popen(pack, stdout=subprocess.PIPE) as packing:
        unpack = ["docker", "exec", "-i", "eaco-login", "tar", "-C", IN_CLUSTER, "-x"]
        subprocess.run(unpack, stdin=packing.stdout, check=True)
