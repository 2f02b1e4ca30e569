"""Untrusted text and documents in, checked values out. Every reader of a file or a reply starts here."""
