"""`photopeak evaluate`: the two source papers' experiments, as reports."""
