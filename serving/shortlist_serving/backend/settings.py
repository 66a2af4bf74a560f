"""What the supervisor tells a worker, and how."""

PYTHON_VARIABLE, WORKER_VARIABLE = "SHORTLIST_PYTHON", "SHORTLIST_WORKER"
"""The bridge runs the first with the second as its module."""
WORKER = "shortlist_serving.backend.worker"
LOAD_LIMIT_S = 600
QUEUE_PARAMETERS = ("max_queue_size", "default_timeout_microseconds", "allow_timeout_override")
"""The fields of a published queue policy. They are served as parameters, and the bridge applies them."""
