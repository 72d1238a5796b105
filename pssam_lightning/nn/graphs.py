"""CUDA graphs: a small step costs less to compute than to launch, so it is recorded once and replayed."""

from collections.abc import Callable

import torch

WARM_UP_STEPS = 3  # these create the optimiser's state and cuBLAS's workspace, which a recording can't


class Replay:
    """Each call takes exactly one step. The step must keep its results in tensors that outlive it.

    `replayed` runs after each step whose Python didn't.
    """

    def __init__(self, step: Callable[[], None], replayed: Callable[[], None]) -> None:
        self.step, self.replayed = step, replayed
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_UP_STEPS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):  # recording computes nothing
                self.step()
        self.graph.replay()
        if self.calls > WARM_UP_STEPS + 1:
            self.replayed()
