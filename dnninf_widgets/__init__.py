"""Notebook widgets, figures and dashboards for the tests in `kernel_core`.

Names are imported on first use. Importing the package inside IPython also makes results show themselves as a table
and a picture.
"""

import lazy_loader

from .display import register_formatters

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_formatters()
