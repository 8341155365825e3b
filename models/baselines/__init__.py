"""The two source papers' networks, to compare ours with. No weights ship for them."""
