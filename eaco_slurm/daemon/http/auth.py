"""Who is calling, by MUNGE's word, and what they may do."""

import os
from dataclasses import dataclass

from flask import abort, g, request

from eaco_slurm.api import munge
from eaco_slurm.api.users import user_name
from eaco_slurm.settings import Daemon


@dataclass(frozen=True)
class Caller:
    user: str
    is_admin: bool
    is_agent: bool

    @property
    def confined_to(self) -> str | None:
        """The user whose jobs alone the caller may read."""
        return None if self.is_admin else self.user

    def require(self, allowed: bool, who: str) -> None:
        if not allowed:
            abort(403, f"only {who} may do this, and {self.user} is not one")


def authenticate(settings: Daemon) -> None:
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    if scheme != "MUNGE":
        abort(401, "the call has no MUNGE credential")
    try:
        target = request.full_path.removesuffix("?")
        uid = munge.verify(credential, request.method, target, request.get_data(), settings.munge_socket)
    except (munge.MungeError, UnicodeError) as error:
        abort(401, str(error))
    user = user_name(uid)
    g.caller = Caller(user, uid in (0, os.getuid()) or user in settings.admins, user in settings.agent_users)


def caller() -> Caller:
    current: Caller = g.caller
    return current
