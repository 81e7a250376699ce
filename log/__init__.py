"""Ordered bytes behind one protocol: Kafka, SQLite or memory. Knows no command."""
