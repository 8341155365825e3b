"""Linear operators, and the one OSEM that inverts them all."""
