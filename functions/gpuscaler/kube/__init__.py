"""The wire to Kubernetes: replies and saved kubectl output in, model values out."""
