"""What the next node of a group will offer. Pure."""
