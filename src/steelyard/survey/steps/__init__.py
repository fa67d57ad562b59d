"""The steps that change weights or values."""
