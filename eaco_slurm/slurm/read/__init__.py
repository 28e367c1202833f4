"""Reads Slurm through its commands."""
