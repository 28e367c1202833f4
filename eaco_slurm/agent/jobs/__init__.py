"""Which job and which user a process belongs to."""
