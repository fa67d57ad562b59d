"""A run as data: its schema, its migrations and its replay."""
