"""Giving extra workers to the jobs that run."""
