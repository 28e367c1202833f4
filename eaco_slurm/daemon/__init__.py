"""The cycle that polls Slurm, asks the policy and acts, and the API around it."""
