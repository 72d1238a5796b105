defaults:
  - base_evaluate
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  # Hydra itself writes nothing.
  output_subdir: null
  run:
    dir: .
  help:
    template: |
      Use a finished run or sweep.

        pssam-evaluate run=RUN_FOLDER                                score the saved models again
        pssam-evaluate run=RUN_FOLDER data=new.csv out=effects.csv   effects for new rows
        pssam-evaluate run=SWEEP_FOLDER                              the comparison table, with p-values

      With data=:
        draws=N     add each effect's spread over N passes of Monte Carlo dropout
        encoding=   the file's text encoding, if it isn't UTF-8
        sheet=      the sheet of an Excel file

      baseline=tarnet      test a sweep's rows against this model, not against augment=none
      'trust=[mine.Net]'   your own classes, which loading may import

      Without data=, out= names a CSV file for a run's scores, or a folder for a sweep's comparison.
