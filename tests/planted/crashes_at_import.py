"""A test module whose import ends the process."""

import os

os.abort()
