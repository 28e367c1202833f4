"""The releases of Slurm that the test cluster can run, and the one that EACO_SLURM has chosen."""

import os

IMAGES = {"24.11": "eaco-slurm-test", "26.05": "eaco-slurm-test:26.05"}
CONFINED = "26.05"
RELEASE = os.environ.get("EACO_SLURM") or "24.11"
