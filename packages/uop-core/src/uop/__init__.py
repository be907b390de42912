"""A compiler from array code to native code.

Every name is found at its first use, so importing this loads no plugin, and not even NumPy.
Only under a launcher such as `mpiexec` does it do more: it joins the other ranks.
"""

from uop.namespace import join_other_ranks as _join_other_ranks
from uop.namespace import list_names as __dir__  # noqa: F401
from uop.namespace import resolve as __getattr__  # noqa: F401

_join_other_ranks()
