"""The rows of a run: their shape, their split, and the labels' texts as rows."""
