"""What must hold after every entry, recounted from the records, since an index could share a bug."""
