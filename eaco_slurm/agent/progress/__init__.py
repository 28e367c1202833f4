"""What the files of a job say of it: its speed, its checkpoints, and whether it ran out of memory."""
