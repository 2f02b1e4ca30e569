"""What `gpuscaler status` shows: who holds the GPUs, what they cost, and what is wasted."""
