"""A test module whose import fails."""

from ragged import a_name_that_is_missing  # noqa: F401
