"""Seeded runs through faults: python -m tests.faults FIRST_SEED COUNT"""
