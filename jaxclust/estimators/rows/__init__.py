"""A user's rows on their way to the device: whole, sampled, or a chunk at a time."""
