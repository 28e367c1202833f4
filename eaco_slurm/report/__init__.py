"""What people read: tables of GPUs and of jobs."""
