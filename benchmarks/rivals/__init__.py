"""Other tools behind one interface. Each runs in a process of its own environment."""
