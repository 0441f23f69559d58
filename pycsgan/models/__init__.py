"""Plain torch modules: the NPGD paper's networks, and OneNet's projector."""

from pycsgan.models.began import ConditionalAutoencoder
from pycsgan.models.channelwise import ChannelwiseDense
from pycsgan.models.dcgan import ConditionalEncoder, ConditionalGenerator, Encoder, Generator
from pycsgan.models.dense import VAE, DenseEncoder, DenseGenerator
from pycsgan.models.layers import calibrate_conditions
from pycsgan.models.projector import Projector

__all__ = [
    "VAE",
    "ChannelwiseDense",
    "ConditionalAutoencoder",
    "ConditionalEncoder",
    "ConditionalGenerator",
    "DenseEncoder",
    "DenseGenerator",
    "Encoder",
    "Generator",
    "Projector",
    "calibrate_conditions",
]
