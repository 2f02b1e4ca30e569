"""The tags, labels, annotations, taints and scale-in protection that gpuscaler keeps up to date."""
