"""What a burst of pods costs: as planned, as the scheduler settles it, and under models of the peers."""
