"""Outcomes in the units that models train on, from each member's own training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from pssam_lightning.core.outliers import outcome_caps
from pssam_lightning.members import Member
from pssam_lightning.records import Floats


def standardised(
    members: Sequence[Member], binary: bool, rescale: bool = True
) -> tuple[list[Member], Floats, Floats]:
    """The members, and each one's centre and scale. A binary outcome stays, and its centre is a logit."""
    centres, scales = np.zeros(len(members)), np.ones(len(members))
    if not rescale:
        return list(members), centres, scales
    if binary:
        risks = [(m.y[m.train].sum() + 0.5) / (len(m.train) + 1) for m in members]
        return list(members), logit(risks), scales
    scaled = []
    for index, member in enumerate(members):
        limits = outcome_caps(member.y[member.train], member.t[member.train])
        own = np.clip(member.y[member.train], *limits)
        centres[index], scales[index] = centre, scale = own.mean(), own.std() or 1.0
        synthetic = member.synthetic
        if synthetic is not None and synthetic.y is not None:
            synthetic = replace(synthetic, y=(np.clip(synthetic.y, *limits) - centre) / scale)
        scaled.append(replace(member, y=(np.clip(member.y, *limits) - centre) / scale, synthetic=synthetic))
    return scaled, centres, scales


def restored(outputs: Tensor, centre: Tensor, scale: Tensor, binary: bool) -> Tensor:
    """A model's outputs in the outcome's own units, or as risks."""
    values = outputs.double() * scale + centre
    return torch.sigmoid(values) if binary else values
