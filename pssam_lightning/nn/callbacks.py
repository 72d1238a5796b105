"""What the runner adds to each stage: its seed, its progress bar, its checkpoints and its logger's names."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger

from pssam_lightning.files import whole_file
from pssam_lightning.nn.isolation import generator_of


class Seed(Callback):
    """It seeds the device as training starts, since Lightning reseeds before. A resumed fit draws on."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.seed, self.generator, self.saved = seed, generator_of(device), {}  # type: ignore[var-annotated]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.generator.manual_seed(self.seed)
        if self.generator.device.type in self.saved:
            self.generator.set_state(self.saved[self.generator.device.type])

    def state_dict(self) -> dict[str, Any]:
        return {self.generator.device.type: self.generator.get_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.saved = state_dict


class Advance(Callback):
    def __init__(self, advance: Callable[[int, int], None]) -> None:
        self.advance = advance

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.advance(trainer.current_epoch + 1, trainer.max_epochs or 1)


@dataclass
class Clock:
    """Of one run. A run that is over before the first checkpoint is due writes none."""

    started: float = field(default_factory=time.monotonic)
    saved: float = field(default_factory=time.monotonic)


class Resume(Checkpoint):
    """Saves a stage every so often and, in a run that has lasted that long, at its end."""

    def __init__(self, path: Path, seconds: float, clock: Clock) -> None:
        self.path, self.seconds, self.clock = path, seconds, clock

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if time.monotonic() - (self.clock.started if last else self.clock.saved) >= self.seconds:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(self.path) as draft:
                trainer.save_checkpoint(draft, weights_only=False)  # the optimisers' state too
            self.clock.saved = time.monotonic()


class StageLogger(Logger):
    """The run's logger, with the stage before each name. It outlives the stage, so it isn't finalised."""

    def __init__(self, logger: Logger, stage: str) -> None:
        super().__init__()
        self.logger, self.stage = logger, stage
        self.step: Callable[[], int] = int

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def experiment(self) -> Any:
        return self.logger.experiment  # type: ignore[attr-defined]

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        named = {f"{self.stage}/{name}": value for name, value in metrics.items() if name != "epoch"}
        self.logger.log_metrics(named, self.step())  # Lightning's own step counts blocks

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run logs its settings once."""
