from tests.emulator.fixtures import emulator, emulator_prefix

__all__ = ["emulator", "emulator_prefix"]
