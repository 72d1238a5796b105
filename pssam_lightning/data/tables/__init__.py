"""Reading, checking and encoding a table."""
