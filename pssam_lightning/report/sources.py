"""A simulation's true sources beside the components that a prognostic model recovered."""

from matplotlib.figure import Figure

from pssam_lightning.analysis.results import Fit
from pssam_lightning.models.prognostic.learner import FittedPrognostic
from pssam_lightning.models.prognostic.metrics import recovered_sources
from pssam_lightning.report.figures import CONTROL, TREATED

ROWS = 2000  # more would blur into a band


def sources_figure(fit: Fit) -> Figure:
    sources = fit.replicate.truth.sources
    assert sources is not None and isinstance(fit.model.outcome, FittedPrognostic)
    recovered, correlations = recovered_sources(fit.model.outcome.scores, fit.replicate)
    figure = Figure(figsize=(10, 0.6 + 1.6 * len(correlations)), layout="constrained")
    grid = figure.subplots(len(correlations), 2, sharex=True, sharey="row", squeeze=False)
    for index, (left, right) in enumerate(grid):
        left.plot(sources[:ROWS, index], color=CONTROL, linewidth=0.5)
        left.set_title(f"True source {index + 1}")
        right.plot(recovered[:ROWS, index], color=TREATED, linewidth=0.5)
        right.set_title(f"Recovered, correlation {correlations[index]:.3f}")
    figure.supxlabel("Row of the simulated data")
    return figure
