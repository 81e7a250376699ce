"""What an entry can say, and reading that strictly from bytes."""
