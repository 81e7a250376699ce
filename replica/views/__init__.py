"""A replica as plain data, for people and programs. Nothing is decided on these."""
