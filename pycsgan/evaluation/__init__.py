"""Checking a decoder: its quality, its speed, and the set-up that real frames come from."""

from pycsgan.evaluation.faults import Diagnosis, diagnose
from pycsgan.evaluation.latency import Timing, benchmark
from pycsgan.evaluation.quality import Quality, Score, compare
from pycsgan.evaluation.report import Evaluation, evaluate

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
