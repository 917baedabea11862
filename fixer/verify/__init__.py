"""The checks, which gather the evidence for each claim."""
