"""Unity's messages, built from the protocol's own classes and from nothing of ours."""

import io
from importlib import import_module

import numpy as np
from PIL import Image

from drillyard.system.protobuf_repair import PACKAGE

UnityMessage = import_module(f"{PACKAGE}.unity_message_pb2").UnityMessageProto
Observation = import_module(f"{PACKAGE}.observation_pb2").ObservationProto

KEY = "Ball?team=0"
CHANNELS_LAST, CHANNELS_FIRST = (2, 2, 1), (1, 2, 2)


def floats(values, shape=None, labels=(), **fields):
    data = {"data": np.ravel(values).tolist()}
    return Observation(shape=shape or np.shape(values), float_data=data, dimension_properties=labels, **fields)


def pngs(planes, shape, labels=(), mapping=()):
    """`planes` is [a multiple of 3, height, width]."""
    files = io.BytesIO()
    for start in range(0, len(planes), 3):
        Image.fromarray(np.dstack(tuple(planes[start : start + 3]))).save(files, "PNG")
    return Observation(
        shape=shape,
        compression_type=1,
        compressed_data=files.getvalue(),
        dimension_properties=labels,
        compressed_channel_mapping=mapping,
    )


def record(agent=0, **fields):
    return {"id": agent, "observations": [floats([agent, 0.5])], **fields}


def brain(key=KEY, continuous=1, branches=()):
    sizes = {"num_continuous_actions": continuous, "num_discrete_actions": len(branches)}
    return {"brain_name": key, "action_spec": {**sizes, "discrete_branch_sizes": branches}}


def step_message(records, brains=(), side_channel=b""):
    """`records` maps behavior keys to lists of records."""
    output = {"rl_output": {"agentInfos": {key: {"value": rows} for key, rows in records.items()}}}
    output["rl_output"]["side_channel"] = side_channel
    if brains:
        output["rl_initialization_output"] = {"brain_parameters": brains}
    return UnityMessage(header={"status": 200}, unity_output=output)
