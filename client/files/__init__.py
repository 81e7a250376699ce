"""Reading what people write, such as job files and times, into what the log accepts."""
