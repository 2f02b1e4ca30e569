"""A verdict for each pending pod, and the launches that follow from those."""
