"""The body's density, estimated from uncorrected PET."""
