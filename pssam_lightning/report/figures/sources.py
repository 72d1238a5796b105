"""A simulation's true sources beside the components that a prognostic model recovered."""

from pssam_lightning.core.types import Floats
from pssam_lightning.report.figures.drawing import BLUE, ORANGE, Chart, Drawing, limits_of

ROWS = 1000  # more would blur into a band


def sources(truth: Floats, recovered: Floats, correlations: Floats) -> Chart:
    def draw(drawing: Drawing) -> None:
        for index, correlation in enumerate(correlations):
            pair = truth[:ROWS, index], recovered[:ROWS, index]
            plot = "Row of the simulated data", (0.0, len(pair[0])), "Value", limits_of(*pair)
            titles = f"True source {index + 1}", f"Recovered, correlation {correlation:.3f}"
            for axes, values, colour in zip(
                drawing.plots(55, plot, plot, titles=titles), pair, (BLUE, ORANGE), strict=True
            ):
                axes.plot(values, color=colour, linewidth=0.4)

    return Chart("sources", "methods", "The true sources and the recovered components", "", draw)
