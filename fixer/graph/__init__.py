"""The editable view of a model, and the facts attached to its values."""
