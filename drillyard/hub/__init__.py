"""Runs on the Hugging Face Hub, in the layout of `mlagents-push-to-hf`."""
