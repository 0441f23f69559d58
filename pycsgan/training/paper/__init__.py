"""The NPGD paper's ways to train a generator and its pseudo-inverse."""

from pycsgan.training.paper.options import PAPER_METHODS, Inverse, Optimizer, Prior
from pycsgan.training.paper.stages import train_generator, train_inverse
from pycsgan.training.paper.task import Task

__all__ = [
    "PAPER_METHODS",
    "Inverse",
    "Optimizer",
    "Prior",
    "Task",
    "train_generator",
    "train_inverse",
]
