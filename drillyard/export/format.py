"""What writing a model and reading one have in common."""

UNITY_MODEL_VERSION = 3
METADATA_KEY, METADATA_VERSION = "drillyard", 2
