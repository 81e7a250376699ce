"""Using a log: job files, submitting and waiting, following, replaying, snapshots and archives."""
