"""Progress bars, which are shown in a terminal or a notebook."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def has_display() -> bool:
    """Whether standard error is a terminal, or the code runs in a notebook."""
    ipython = sys.modules.get("IPython")
    is_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


def create_progress_bar(
    title: str, is_enabled: bool, items: Iterable[Any] | None = None, **tqdm_options: Any
) -> tqdm:
    """Create a progress bar that is cleared on completion. A log gets one line instead."""
    is_visible = is_enabled and has_display()
    if is_enabled and title and not is_visible:
        print(f"{title}...", file=sys.stderr, flush=True)
    return tqdm(items, title, disable=not is_visible, leave=False, **tqdm_options)
