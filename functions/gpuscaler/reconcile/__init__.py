"""One pass of the loop: take the lease, observe, decide, act."""
