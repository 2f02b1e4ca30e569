"""The command line. Not part of the Lambda bundle."""
