"""Finding out what a command would do, without sending it."""
