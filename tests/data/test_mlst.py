import numpy as np
import pytest

from pssam_lightning.data.datasets.mlst import MLSTDataModule
from pssam_lightning.errors import InputError

LETTERS = "mrsa,p,q,r\n1,A,C,G\n0,A,T,G\n1,A,C,T\n0,A,T,T\n"
CODES = "1,1,2,3\n0,1,4,3\n1,1,2,4\n0,1,4,4\n"


@pytest.fixture
def opened(tmp_path):
    def open_text(text, **options):
        path = tmp_path / "isolates.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        module = MLSTDataModule(path, **options)
        module.setup()
        return module

    return open_text


@pytest.fixture(scope="module")
def simulated():
    module = MLSTDataModule()
    module.setup()
    return module


@pytest.mark.parametrize(
    "text", [LETTERS, CODES, "\ufeff" + LETTERS.lower().replace("\n", "\r\n"), CODES.replace(",", ".0, ")]
)
def test_letters_and_codes_give_the_same_features(opened, text):
    lines = text.splitlines(keepends=True)
    module = opened("".join(lines + 4 * lines[-4:]))  # so that no letter is rare
    train = module.replicate(1, seed=0).train
    assert list(train.t) == [1, 0, 1, 0] * 5
    assert not train.observed.any() and module.study.outcome is None and not module.study.simulated
    # The constant site has no feature, and each of the others has one: "is T".
    np.testing.assert_array_equal(train.x, [[0, 0], [1, 0], [0, 1], [1, 1]] * 5)


def test_sites_keep_their_names_and_spelling(opened):
    assert dict(opened(LETTERS).replicate(1, 0).train.covariates.iloc[1]) == {"p": "A", "q": "T", "r": "G"}
    assert list(opened(CODES).replicate(1, 0).train.covariates["site2"]) == ["2", "4", "2", "4"]


def test_two_labels_are_chosen_and_the_rest_counted(opened):
    text = "R,A,C\nI,A,C\nS,G,C\n,G,T\nR,G,T\n"
    with pytest.raises(InputError, match=r"dataset\.treated"):
        opened(text)
    module = opened(text, treated="R", control="S")
    train = module.replicate(1, 0).train
    assert (list(train.ids), list(train.t)) == ([1, 3, 5], [1, 0, 1])
    assert (module.study.arms[1], module.study.rows_read) == ("R", 5)
    assert [left.neither for left in module.study.exclusions] == [1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LETTERS.replace("0,A,T,G", "0,A,N,G"), "'q' has 'N' in row 2, which is none of A, C, G, T"),
        (CODES.replace("1,1,2,3", "1,1,2,5"), "'site3' has '5' in row 1, which is none of 1, 2, 3, 4"),
        (LETTERS + "1,A\n", "'q' has '' in row 5"),
        (LETTERS + "1,A,C,G,T\n", "Expected 4 fields in line 6"),
        (LETTERS.replace("p,q,r", "x,y,x"), "'x' is duplicated"),
        (LETTERS.replace(",", "\t"), "0 sites.*comma-separated"),
        (LETTERS.encode("utf-16"), "UTF-8"),
        ("", "can't be read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(opened, text, message):
    with pytest.raises(InputError, match=message):
        opened(text)


def test_an_absent_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        MLSTDataModule(tmp_path / "absent.csv").setup()


def test_the_default_is_a_simulated_clonal_population(simulated):
    train = simulated.replicate(1, 0).train
    assert "Simulated" in simulated.study.name and simulated.study.simulated
    assert train.covariates.shape == (2006, 3198)
    assert 0.1 < (train.covariates.nunique() > 1).mean() < 0.25
    _, kind, counts = np.unique(train.x, axis=0, return_inverse=True, return_counts=True)
    assert len(counts) < 400 and counts.max() > 200
    # Were resistance unrelated to lineage, these rates would spread by about 0.07.
    assert np.std((np.bincount(kind.ravel(), train.t) / counts)[counts >= 30]) > 0.15


def test_any_generated_row_decodes_to_bases_seen_at_each_site(simulated):
    replicate = simulated.replicate(1, 0)
    real, noise = replicate.train.covariates, np.random.default_rng(0).random((8, replicate.train.x.shape[1]))
    decoded = replicate.encoding.decode(noise, real)
    assert all(set(decoded[site]) <= set(real[site].unique()) for site in real)
