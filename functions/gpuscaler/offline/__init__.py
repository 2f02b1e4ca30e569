"""Saved kubectl and AWS CLI output, and recordings, as snapshots."""
