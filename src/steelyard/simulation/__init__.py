"""Sampling plans, and recipes tried on a known population."""
