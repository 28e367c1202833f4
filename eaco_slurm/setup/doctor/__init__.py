"""`eaco doctor`: reads the site once, then judges it check by check."""
