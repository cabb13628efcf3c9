"""What writing a model and reading one have in common. It does not import torch."""

import onnxruntime

onnxruntime.disable_telemetry_events()  # For a program that loaded it before Drillyard could set its variable.

UNITY_MODEL_VERSION = 3
METADATA_KEY, METADATA_VERSION = "drillyard", 2


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
