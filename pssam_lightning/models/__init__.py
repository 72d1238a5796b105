"""The models, a file for each. Importing one registers its learner with `learner_for`."""

from pssam_lightning.models import auto, classic, network, scikit  # noqa: F401
from pssam_lightning.models.additive import learner as _additive  # noqa: F401
from pssam_lightning.models.base import Fitted, Learner, learner_for
from pssam_lightning.models.prognostic import learner as _prognostic  # noqa: F401
from pssam_lightning.models.pursuit import learner as _pursuit  # noqa: F401

__all__ = ["Fitted", "Learner", "learner_for"]
