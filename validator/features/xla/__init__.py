"""Whether the server can compile what the model hands to XLA."""
