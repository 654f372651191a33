"""`runtime: litert`."""
