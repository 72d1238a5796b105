"""Figures for use outside the page, such as in TensorBoard."""

from matplotlib.figure import Figure

from pssam_lightning.analysis.balance import EDGES, propensity_bins
from pssam_lightning.analysis.results import Fit
from pssam_lightning.analysis.samples import samples
from pssam_lightning.core.study import Study

TREATED, CONTROL = "#c2571a", "#1f6aa5"


def propensity_histograms(fit: Fit, study: Study) -> Figure:
    """The original, matched and augmented data, in a row of panels for each treated arm."""
    found = samples(fit)
    figure = Figure(figsize=(3.6 * len(found), 3.2 * (len(study.arms) - 1)), layout="constrained")
    augmented = "Augmented (with synthetic rows)" if fit.balanced.synthetic else "Augmentation skipped"
    titles = {"before": "Original", "matched": "Matched", "augmented": augmented}
    for arm, part in enumerate(figure.subfigures(len(study.arms) - 1, squeeze=False)[:, 0], 1):
        row = part.subplots(1, len(found), squeeze=False)[0]
        for axes, (name, bins) in zip(
            row, propensity_bins(found, arm).groupby("sample", sort=False), strict=True
        ):
            arms = [
                axes.stairs(bins[column], EDGES, fill=True, alpha=0.55, color=colour)
                for column, colour in (("treated", TREATED), ("control", CONTROL))
            ]
            axes.set(title=titles[name], xlabel="Propensity", xlim=(0, 1))
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel("Weighted rows")
        legend = part.legend(arms, ["", ""], loc="outside lower center", ncols=2, frameon=False)
        for text, label in zip(legend.get_texts(), (study.arms[arm], study.arms[0]), strict=True):
            text.set(
                text=f"{study.treatment} = {label}", parse_math=False
            )  # a user's "$" or "_" means nothing
    if study.simulated:
        figure.suptitle("Simulated data")
    return figure
