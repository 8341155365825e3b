"""The engines: each reads a series, runs a model and the physics, and writes derived series."""
