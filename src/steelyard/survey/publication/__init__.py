"""Estimates as they may be published: what is withheld, and what is flagged."""
