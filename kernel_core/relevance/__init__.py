"""Tests of whether features, chosen beforehand, help a learner to predict an outcome."""

from .combining import combine_pvalues
from .features import grid, rectangle
from .inference import relevance_test
from .ready_made import READY_MADE, ready_made_learner
from .result import HypothesisResult, RelevanceResult
from .session import RelevanceSession
from .splitting import log_ratio_sizes

__all__ = [
    "READY_MADE",
    "HypothesisResult",
    "RelevanceResult",
    "RelevanceSession",
    "combine_pvalues",
    "grid",
    "log_ratio_sizes",
    "ready_made_learner",
    "rectangle",
    "relevance_test",
]
