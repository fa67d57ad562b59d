"""From column names to tables of estimates."""
