"""What is true now: groups, nodes and gangs as the decision sees them. Every value here is frozen."""
