"""Gives one thread a user's rights to files, for good.

Linux keeps credentials per thread. `os.setuid` and `os.setgroups` would change every thread, and a process for each
user would cost more memory than the whole agent.
"""

import ctypes
import os
import platform

from eaco_slurm.agent.jobs.processes import User
from eaco_slurm.errors import EacoError

_SYS_SETGROUPS = {"x86_64": 116, "aarch64": 159, "riscv64": 159, "ppc64le": 81}
_CAPABILITY_VERSION_3 = 0x20080522
_libc = ctypes.CDLL(None)


def become(user: User) -> None:
    if user.uid == os.geteuid():
        return
    if (setgroups := _SYS_SETGROUPS.get(platform.machine())) is None:
        raise EacoError(f"the agent cannot take a user's rights on {platform.machine()}")
    groups = (ctypes.c_uint32 * len(user.groups))(*user.groups)
    succeeded = [_libc.syscall(ctypes.c_long(setgroups), ctypes.c_long(len(groups)), groups) == 0]
    for change, wanted in ((_libc.setfsgid, user.gid), (_libc.setfsuid, user.uid)):
        change(wanted)
        id_in_force = change(-1) & 0xFFFFFFFF  # these report no error, only that
        succeeded.append(id_in_force == wanted)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    no_capabilities = (ctypes.c_uint32 * 6)()
    succeeded.append(_libc.capset(header, no_capabilities) == 0)
    if not all(succeeded):
        raise EacoError(f"cannot take the rights of uid {user.uid}; run the agent as root")
