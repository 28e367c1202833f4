"""A discrete-event simulator that drives the same `core` as the daemon, and the policies to compare it with."""
