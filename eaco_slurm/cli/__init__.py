"""The `eaco` command. One thin module per subcommand."""
