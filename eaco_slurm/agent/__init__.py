"""`eaco agent`: samples a node's GPUs and the progress of their jobs, and reports to the daemon."""
