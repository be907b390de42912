"""A compiler from array code to native code.

Every name is found at its first use, so importing this loads no plugin, and not even NumPy.
"""

from uop.namespace import list_names as __dir__  # noqa: F401
from uop.namespace import resolve as __getattr__  # noqa: F401
