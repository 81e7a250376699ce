"""Putting results on a terminal."""
