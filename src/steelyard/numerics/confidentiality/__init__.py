"""Which cells of a table would give a respondent away, and which others must be suppressed with them."""
