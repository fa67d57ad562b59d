"""File formats. Nothing here knows of surveys."""
