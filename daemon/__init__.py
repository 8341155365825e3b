"""The node, its engines and its command line."""
