"""Orders, receipts and files for a cluster with no file system in common."""
