"""What a user might write. The tests copy it into their working folder."""

import os
import signal
from pathlib import Path

import torch
from hydra.core.utils import JobStatus
from hydra.experimental.callback import Callback as HydraCallback
from pytorch_lightning import Callback as LightningCallback
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset, random_split

Path("imported").touch()


def note(line):
    with Path("diary.txt").open("a") as diary:
        print(line, file=diary)


class Net(torch.nn.Module):
    def __init__(self, features, outputs, width=32):
        super().__init__()
        layers = torch.nn.Linear(features, width), torch.nn.ReLU(), torch.nn.Linear(width, outputs)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x)


class Line(torch.nn.Linear):
    def __init__(self, features, outputs):
        super().__init__(features, outputs)


class Callback(LightningCallback):
    def on_train_end(self, trainer, module):
        note(f"{type(module).__name__} {trainer.global_step}")


class Stopper(LightningCallback):
    """Notes each epoch, and sends its process the signal that the environment names at the sixth."""

    epochs = 0

    def on_train_epoch_start(self, trainer, module):
        note(f"{type(module).__name__} {trainer.current_epoch}")
        self.epochs += 1
        if self.epochs == 6 and "STOP" in os.environ:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
            signal.raise_signal(getattr(signal, os.environ["STOP"]))


class Diary(HydraCallback):
    def on_job_start(self, config, **_):
        note(os.environ["COLOUR"])

    def on_job_end(self, config, job_return, **_):
        note(job_return.return_value if job_return.status == JobStatus.COMPLETED else "failed")

    def on_multirun_end(self, config, **_):
        note("end")


class TwinsDataModule(LightningDataModule):
    def __init__(self, rows=300, remark=""):
        super().__init__()
        self.rows = rows
        note(remark)

    def setup(self, stage):
        if stage == "fit":
            x = torch.randn(self.rows, 3)
            t = torch.bernoulli(torch.sigmoid(x[:, 0] - 0.5))
            mu0, mu1 = x[:, 0], x[:, 0] + 2 + float(os.environ.get("SHIFT", 0))
            y = torch.where(t == 1, mu1, mu0) + torch.randn(self.rows)
            self.train, self.test = random_split(TensorDataset(x, t, y, mu0, mu1), [0.8, 0.2])

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=32, shuffle=True, drop_last=True)

    def test_dataloader(self):
        return DataLoader(self.test, batch_size=32)
