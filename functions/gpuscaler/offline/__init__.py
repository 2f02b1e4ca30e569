"""Builds snapshots from recordings and from saved kubectl and AWS CLI output."""
