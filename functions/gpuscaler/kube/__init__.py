"""Talk to the Kubernetes API, and parse its replies and saved kubectl output into model values."""
