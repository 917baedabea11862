"""The inputs that models and regions are run on: the user's, and those of one generator."""
