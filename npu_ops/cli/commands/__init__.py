"""One module per subcommand. Each defines `register(app)`."""
