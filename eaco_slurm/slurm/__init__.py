"""Reads and changes Slurm. Its strings stop here."""
