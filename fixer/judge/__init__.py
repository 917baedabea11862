"""What must hold, on which inputs, how closely, and what follows from what was seen."""
