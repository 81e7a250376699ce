"""The code of a job: from a folder to a bundle, into the store beside the log, and out again."""
