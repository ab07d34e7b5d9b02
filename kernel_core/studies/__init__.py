"""Repeated experiments: is a test calibrated, and how often does it find a real effect? And many images at once."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
