"""CDK constructs that install gpuscaler."""
