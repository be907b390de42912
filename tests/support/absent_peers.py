"""A pytest plugin for `nox -s versions`: a test whose peer library is absent is skipped.

Only the libraries named here count, so a missing module of uop's or of Python's still fails.
"""

import re

import pytest

_PEERS = "torch transformers safetensors huggingface_hub tokenizers onnxruntime onnxscript"
_PEERS += " playwright z3 tqdm"
_ABSENT = re.compile(rf"No module named '({'|'.join(_PEERS.split())})'")


def _skipped_if_absent(report):
    if report.failed and (absent := _ABSENT.search(report.longreprtext + report.capstderr)):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {absent[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_absent((yield))
