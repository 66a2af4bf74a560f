"""Towers whose weights come from the hub or a folder."""
