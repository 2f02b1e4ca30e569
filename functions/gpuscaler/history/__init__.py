"""What happened and what it cost, read back from gpuscaler's own log."""
