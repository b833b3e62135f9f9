"""Built-in types that Python 3.14 lacks. Each name is a tuple for `isinstance`, without them on 3.14."""

import sys
import types
from typing import Any

FROZEN_DICTS: tuple[type[Any], ...] = ()
LAZY_IMPORTS: tuple[type[Any], ...] = ()
if sys.version_info >= (3, 15):
    FROZEN_DICTS, LAZY_IMPORTS = (frozendict,), (types.LazyImportType,)  # noqa: F821
DICTS: tuple[type[Any], ...] = (dict, *FROZEN_DICTS)
