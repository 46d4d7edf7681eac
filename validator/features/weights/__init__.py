"""Whether the model's weights can give right answers."""
