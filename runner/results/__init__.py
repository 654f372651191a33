"""The typed records that cross package borders and are stored as JSON."""
