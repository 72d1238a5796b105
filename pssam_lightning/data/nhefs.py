"""NHEFS: the weight that smokers gained after quitting. The built-in example of a real table."""

from dataclasses import replace

from pssam_lightning.data.datasets.arrays import FILES
from pssam_lightning.data.datasets.table import TableDataModule

CREDIT = (
    "The NHANES I Epidemiologic Follow-up Study of the US National Center for Health Statistics, in the "
    "extract of Hernán and Robins, Causal Inference: What If (2020), as shipped in IBM's causallib."
)


class NHEFSDataModule(TableDataModule):
    """Quitting smoking between 1971 and 1982, and the change in weight in kilograms."""

    def __init__(self, estimand: str | None = None) -> None:
        super().__init__(
            FILES / "nhefs.csv",
            treatment="qsmk",
            outcome="wt82_71",
            covariates="all",
            categorical=["education", "exercise", "active"],
            id="seqn",
            estimand=estimand,
        )

    def setup(self, stage: str = "fit") -> None:
        super().setup(stage)
        self.study = replace(self.study, name="NHEFS", credit=CREDIT)
