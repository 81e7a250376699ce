"""Which waiting jobs may start, which is next, and when one may preempt others or hold nodes."""
