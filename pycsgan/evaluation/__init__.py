"""Checking a decoder: its quality, its speed, and the set-up that real frames come from."""

from pycsgan.evaluation.faults import Diagnosis, diagnose
from pycsgan.evaluation.quality import Quality, Score, compare
from pycsgan.evaluation.report import Evaluation, evaluate
from pycsgan.runtime.latency import Timing, benchmark

__all__ = [
    "Diagnosis",
    "Evaluation",
    "Quality",
    "Score",
    "Timing",
    "benchmark",
    "compare",
    "diagnose",
    "evaluate",
]
