"""A log's past: keeping it, replaying it and answering questions from it."""
