from tests.emulator.fixtures import emulator_prefix

__all__ = ["emulator_prefix"]
