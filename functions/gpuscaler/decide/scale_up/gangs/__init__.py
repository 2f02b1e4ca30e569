"""Scheduling a gang whole or not at all, and releasing one whose attempt has timed out."""
