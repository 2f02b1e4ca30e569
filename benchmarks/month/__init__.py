"""A month of a trace under gpuscaler, and under models of its peers."""
