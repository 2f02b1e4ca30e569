"""A workload trace in virtual time. It needs neither moto nor the sim extra."""
