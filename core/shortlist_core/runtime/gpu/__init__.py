"""Ranking on a GPU, whichever provider reaches it."""
