"""Physics and data. Nothing here imports the rest of Photopeak."""
