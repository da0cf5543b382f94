"""The table of calls that are held to NumPy on each item: one module, with a TABLE, per topic."""

import importlib
import pkgutil

ENTRIES = {
    f"{module.name}: {name}": entry
    for module in pkgutil.iter_modules(__path__)
    for name, entry in importlib.import_module(f"{__name__}.{module.name}").TABLE.items()
}
