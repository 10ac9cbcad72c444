"""`benches/run models`: the model jobs at each precision."""
