"""Training OneNet's projector, and networks of the same design for one task."""

from pycsgan.training.onenet.fit import PRESETS, Specialty, fit_projector, train_network

__all__ = ["PRESETS", "Specialty", "fit_projector", "train_network"]
