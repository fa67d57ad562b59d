"""The report on a weighted sample, and its plots."""
