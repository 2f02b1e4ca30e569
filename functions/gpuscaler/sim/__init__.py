"""A model of a cluster and an account in virtual time. Not part of the Lambda bundle."""
