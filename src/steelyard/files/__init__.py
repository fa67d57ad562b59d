"""Tables, targets and recipes in and out."""
