"""Towers that add up embeddings which they learn from the labels: of n-grams, and of items."""
