"""`--precision`: chooses the nodes that stay in float32, converts the others, and judges the result."""
