"""`benches/run`: every feature, through each interface, beside its peers."""
