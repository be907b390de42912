"""SciPy and scikit-learn compute on tensors through the Array API, and get NumPy's answers."""

import json
import os
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).parents[1] / "support" / "array_api_clients.py"
NAMES = """logsumexp softmax zscore skew trapezoid StandardScaler MinMaxScaler r2_score rbf_kernel
    GaussianNB"""


def test_each_client_runs_with_no_way_back_to_numpy():
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    outcomes = json.loads(subprocess.check_output([sys.executable, "-P", PROGRAM], env=environment))
    failures = [f"{name}: {outcomes[name]}" for name in NAMES.split() if outcomes[name] != "same"]
    assert not failures, "\n".join(failures)
