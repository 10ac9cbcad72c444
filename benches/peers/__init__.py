"""Models run by the peers, in the fastest ways that we know. Each library is imported only when it is used."""
