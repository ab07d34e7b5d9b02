"""Tests of whether features, chosen beforehand, help a learner to predict an outcome."""

from .baselines.likelihood_ratio import likelihood_ratio_test
from .baselines.loco import loco_test
from .baselines.resampling import (
    conditional_randomization_test,
    holdout_permutation_test,
    holdout_randomization_test,
    permutation_test,
)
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
    "conditional_randomization_test",
    "grid",
    "holdout_permutation_test",
    "holdout_randomization_test",
    "likelihood_ratio_test",
    "loco_test",
    "log_ratio_sizes",
    "permutation_test",
    "ready_made_learner",
    "rectangle",
    "relevance_test",
]
