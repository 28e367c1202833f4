"""What the agent changes on its node, and how each change is undone."""
