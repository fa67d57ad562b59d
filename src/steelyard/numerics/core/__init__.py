"""Arrays, the constraint matrix and the one solver."""
