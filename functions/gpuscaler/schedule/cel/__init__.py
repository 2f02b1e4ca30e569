"""DRA's selectors, which are written in CEL. `evaluate.py` is the entry point."""
