"""The NPGD paper's ways to train a generator and its pseudo-inverse."""

from pycsgan.training.paper.fit import fit_paper_method
from pycsgan.training.paper.options import PAPER_METHODS, Inverse, Optimizer, PaperMethod, Prior
from pycsgan.training.paper.stages import train_generator, train_inverse
from pycsgan.training.paper.task import Task

__all__ = [
    "PAPER_METHODS",
    "Inverse",
    "Optimizer",
    "PaperMethod",
    "Prior",
    "Task",
    "fit_paper_method",
    "train_generator",
    "train_inverse",
]
