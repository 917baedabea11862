"""Other nodes for one node, by operator. No lowering knows a target."""
