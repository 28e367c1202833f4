"""Users' names, which Slurm and MUNGE give as numbers."""

import pwd


def user_name(uid: int) -> str:
    """The number itself if this host does not know the user."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
