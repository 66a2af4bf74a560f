"""Fetches Triton, and makes the folder that it runs from."""
