"""Turns untrusted bytes and documents into checked values. Every reader of a file or a reply starts here."""
