import pytest

from pssam_lightning.data.nhefs import NHEFSDataModule


def test_it_has_the_rows_and_the_crude_difference_of_the_book():
    module = NHEFSDataModule()
    rows = module.replicate(1, 0).train
    assert len(rows) == module.study.rows_read == 1629
    rows = rows.take(rows.observed)
    assert (len(rows), rows.t.sum()) == (1566, 403)
    assert rows.y[rows.t == 1].mean() - rows.y[rows.t == 0].mean() == pytest.approx(2.54, abs=0.005)
    assert "Robins" in module.study.credit
