"""Simulation studies on generated populations."""
