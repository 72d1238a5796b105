import pandas as pd


def test_a_sorted_file_gives_the_same_run_in_its_own_order(train, tiny, cohort, tmp_path):
    tables = {"given": cohort, "sorted": cohort.sort_values("b").iloc[:, ::-1]}
    found = {}
    for name, table in tables.items():
        table.to_csv(path := tmp_path / f"{name}.csv", index=False)
        keys = f"dataset.path={path}", "dataset.treatment=t", "dataset.outcome=y", "dataset.covariates=all"
        model = "model=prognostic", *tiny[1:]
        assert not train("dataset=table", *keys, *model, f"hydra.run.dir={tmp_path / name}").status
        rows = [pd.read_csv(tmp_path / name / file) for file in ("effects.csv", "tables/scores.csv")]
        found[name] = pd.concat(rows, axis=1).drop(columns="row").set_axis(table.index).sort_index()
        assert pd.read_csv(tmp_path / name / "tables/table1.csv").feature.tolist() == list(
            table.drop(columns=["t", "y"])
        )
    pd.testing.assert_frame_equal(found["given"], found["sorted"], check_exact=True)
