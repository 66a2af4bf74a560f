"""Numbers, times and lists as people write them. Training, ranking and filters read them with this code."""
