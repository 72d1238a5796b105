"""One reader for each family of table files."""
