"""A sample as it is given: its frame, design, response and targets."""
