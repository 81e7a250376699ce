"""Why a job waits, or has no more workers than it does."""
