"""The constrained Dirichlet distribution: its mean, its geometry and its draws."""
