"""Slurm's ways of writing things."""
