"""Calls AWS, and turns its replies and saved CLI output into model values."""
