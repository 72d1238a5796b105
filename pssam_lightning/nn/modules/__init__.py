"""The LightningModules. Each works with any Trainer and a data set's DataModule."""

from pssam_lightning.nn.modules.cfr import CFRModule
from pssam_lightning.nn.modules.custom import CustomModule
from pssam_lightning.nn.modules.dcn import DCNDropoutModule, DCNModule, DCNPDModule
from pssam_lightning.nn.modules.dragonnet import DragonnetModule
from pssam_lightning.nn.modules.gan import GANModule, PSSAMModule
from pssam_lightning.nn.modules.propensity import PropensityModule
from pssam_lightning.nn.modules.tarnet import TARNetModule

__all__ = [
    "CFRModule",
    "CustomModule",
    "DCNDropoutModule",
    "DCNModule",
    "DCNPDModule",
    "DragonnetModule",
    "GANModule",
    "PSSAMModule",
    "PropensityModule",
    "TARNetModule",
]
