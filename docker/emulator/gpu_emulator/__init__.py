"""Emulated V100 GPUs and a training job for the test cluster. Shares no code with the product that it tests."""
