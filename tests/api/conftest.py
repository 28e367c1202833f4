from tests.api.fixtures import daemon, munge_socket, time_zone

__all__ = ["daemon", "munge_socket", "time_zone"]
