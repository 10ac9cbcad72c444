"""Each feature as a user would write it for the command line, the Python package and each peer."""
