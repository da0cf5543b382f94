"""Runs first in the tests' child processes, which have this folder on their path."""

import atexit
import gc

# By default the collector takes a third of the time in which the frameworks are imported.
gc.set_threshold(50_000, 40, 100)
# To collect their modules at exit takes a sixth of a short run. `child.PLAIN` leaves that in.
atexit.register(gc.freeze)
