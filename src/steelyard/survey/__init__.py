"""Samples, targets, weighting steps and estimates, in terms of column names and labels."""
