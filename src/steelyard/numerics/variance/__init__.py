"""Variances and covariances: linearised, robust, replicated and posterior."""
