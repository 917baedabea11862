"""Order, names, imports and version stamps."""
