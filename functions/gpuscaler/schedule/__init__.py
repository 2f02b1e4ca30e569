"""What fits where, and the cheapest fleet for the rest. Pure."""
