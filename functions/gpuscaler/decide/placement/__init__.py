"""The scheduling simulation. It is the only mutable model in the decision, and it can be forked."""
