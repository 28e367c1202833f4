"""`eaco configure`: from a node's GPUs and the site's files to the files that EaCO needs."""
