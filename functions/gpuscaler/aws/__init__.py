"""The wire to AWS: replies and saved CLI output in, model values out."""
