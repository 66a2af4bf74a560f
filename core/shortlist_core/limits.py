"""The stated limits on requests and data files. The docs list them for users."""

MAX_K = 1_000
MAX_FILTER_LABELS = 100_000
MAX_WHERE_ATTRIBUTES, MAX_WHERE_VALUES = 32, 10_000
MAX_WHERE_CHARACTERS = 1_000_000
"""As JSON."""
MAX_BOOSTS, MAX_BOOST = 16, 1e12
MAX_PER_ATTRIBUTES, MAX_INCLUDED = 8, 64
MAX_OPTION_CHARACTERS = 8_000_000
"""`boost` or `max_per`, as JSON."""
MAX_TEXT_CHARACTERS = 1_000_000
MAX_VECTOR_VALUE = 1e9
"""In magnitude. Far above any real feature, and low enough that sums of squares stay finite in fp32."""
MAX_FIELDS = 1_000
MAX_MEMBERS = 100_000
"""The most members of one list, or of one field of sparse features."""
MAX_HISTORY_ITEMS = 10_000
MAX_JSON_BYTES = 8_000_000
"""The largest record or history, as JSON."""
MAX_IMAGE_BYTES = 50_000_000
MAX_IMAGE_PIXELS = 80_000_000
"""Checked from the header, before anything is decoded. Below the size at which Pillow warns."""
MAX_IMAGE_SIDE = 65_535

MAX_LABEL_CHARACTERS = 10_000
MAX_ROW_LABELS = 1_000
MAX_WEIGHT = 1e15
MAX_LINE_CHARACTERS = 100_000_000
"""The longest line or field of a data file, and the longest file that is one JSON array."""
MAX_COLUMNS = 20_000
MAX_NESTING = 100
MAX_WORKBOOK_BYTES = 1_000_000_000
"""Unpacked. A workbook's strings are all held in memory."""
