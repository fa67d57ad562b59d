"""The pollster's tables: a topline of every question, and banner tables."""
