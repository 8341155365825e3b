"""The parts of the running node."""
