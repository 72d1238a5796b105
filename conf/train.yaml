# Each setting's default and limits stand in pssam_lightning/settings. `--help` prints them all.
defaults:
  - base_train
  - _self_
  - dataset: ihdp
  - model: auto
  - augment: pssam
  - logger: tensorboard
  - experiment: null
  # What an experiment sets for one model alone: per_model/EXPERIMENT/MODEL.yaml, with `@package _global_`.
  # It stands here because an experiment's own defaults list can't see which model was chosen.
  - optional per_model: ${experiment}/${model}
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  output_subdir: null
  callbacks:
    folders:
      _target_: pssam_lightning.cli.train.Folders
  # With microseconds, runs that start in the same second get folders of their own.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  help:
    template: |
      Estimate treatment effects from an observational table or a built-in data set.

        pssam-train dataset=ihdp model=tarnet augment=pssam
        pssam-train dataset=table dataset.path=FILE dataset.treatment=COLUMN dataset.outcome=COLUMN \
            'dataset.covariates=[COLUMN,COLUMN]'
        pssam-train -m dataset=ihdp,jobs augment=none,pssam replicates=10

      Choose with group=option:
        dataset     ${options:dataset}
        model       ${options:model}
        augment     ${options:augment}
        logger      ${options:logger}
        experiment  ${options:experiment}

      Choose the folder with hydra.run.dir=FOLDER, or for a sweep hydra.sweep.dir=FOLDER.
      Change any setting below with key=value. Add your choices before --help to see their settings.

      $CONFIG
