"""``udctool plugins``."""

import udctoolbox
from udctoolbox.tools.common import print_table


def plugins() -> None:
    """List every registered component, with its kind and the package that it came from."""
    print_table(["Kind", "Name", "Package", "What it is"], udctoolbox.plugins())
