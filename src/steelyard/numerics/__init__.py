"""Arrays in, frozen results out. Nothing here knows a frame or a label, and nothing prints."""
