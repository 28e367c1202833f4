"""Energy-aware GPU sharing for Slurm."""
