"""What can be estimated, one estimand a file."""
