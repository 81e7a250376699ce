"""Noticing that a log has been restored from a backup, and going on from it."""
