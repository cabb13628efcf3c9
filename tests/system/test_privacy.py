import os
import subprocess
import sys

import pytest

# Stands in for ONNX Runtime, so that a failure of this test sends nothing.
RUNTIME = """
import os
print("variable at load:", os.environ.get("ORT_DISABLE_TELEMETRY"))
InferenceSession = OrtValue = object
def disable_telemetry_events(): print("events off")
"""


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("import drillyard.system.onnx_graph", "variable at load: 1"),
        ("import drillyard, onnxruntime", "variable at load: 1"),
        (
            "import drillyard, subprocess, sys; subprocess.run([sys.executable, '-c', 'import onnxruntime'])",
            "variable at load: 1",
        ),
        ("import onnxruntime, drillyard.system.onnx_graph", "events off"),
    ],
)
def test_onnx_runtimes_telemetry_is_off(tmp_path, program, expected):
    (tmp_path / "onnxruntime.py").write_text(RUNTIME, encoding="utf-8")
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=variables, text=True)
    assert expected in output.splitlines()
