"""Takes in what the agents and Slurm say of jobs, and stores it."""
