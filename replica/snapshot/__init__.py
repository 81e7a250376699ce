"""A replica as bytes, and back. Equal replicas give equal bytes; the indexes are rebuilt, not stored."""
