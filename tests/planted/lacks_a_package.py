"""A test module that needs a package which the machine lacks."""

import a_package_that_is_missing  # noqa: F401
