"""Valid p-values for what a neural network marks in an image, and for what a learner uses.

Names are imported on first use, so that selective inference never pays for pandas, scikit-learn or TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
