"""Training a small head on one support, for `monai-fss fit --finetune`."""
