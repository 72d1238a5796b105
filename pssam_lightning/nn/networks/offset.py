"""The control's outcome, plus a smaller network for each effect (Curth and van der Schaar, 2021)."""

from torch import Tensor, nn
from torch.nn.functional import pad


class OffsetNet(nn.Module):
    def __init__(self, features: int, outputs: int, width: int = 32, effect_width: int = 16) -> None:
        super().__init__()
        self.control = nn.Sequential(nn.Linear(features, width), nn.SiLU(), nn.Linear(width, 1))
        self.effects = nn.Sequential(
            nn.Linear(features, effect_width), nn.SiLU(), nn.Linear(effect_width, outputs - 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.control(x) + pad(self.effects(x), (1, 0))
