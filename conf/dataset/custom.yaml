# Your own LightningDataModule: give dataset.module._target_.
defaults: [base_custom]
