"""Parses user data into a NodeBootstrap. User data can hold secrets, so it is never run, stored or quoted."""
