"""What people read: the status, the story of a job, and reports as tables, CSV, JSON or a page."""
