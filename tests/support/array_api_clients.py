"""Runs SciPy and scikit-learn on tensors that NumPy cannot read, and prints what each call did.

It is a program, because SciPy reads `SCIPY_ARRAY_API` when it is imported.
"""

import json
import traceback
from unittest import mock

import numpy as np
import sklearn
from scipy import integrate, special, stats
from sklearn import metrics, naive_bayes, preprocessing

import uop


def scaled(scaler, x):
    return scaler.fit_transform(x), scaler.inverse_transform(x)


def classified(x, labels):
    model = naive_bayes.GaussianNB().fit(x, labels)
    return model.predict(x), model.predict_proba(x)


CLIENTS = {
    "logsumexp": lambda x, y: (special.logsumexp(x), *special.logsumexp(x, 1, x, return_sign=True)),
    "softmax": lambda x, y: [special.softmax(x, axis=1)],
    "zscore": lambda x, y: [stats.zscore(x, ddof=1)],
    "skew": lambda x, y: [stats.skew(x), stats.skew(x, axis=1, bias=False)],
    "trapezoid": lambda x, y: [integrate.trapezoid(x, x[:, 0], axis=0), integrate.trapezoid(x)],
    "StandardScaler": lambda x, y: scaled(preprocessing.StandardScaler(), x),
    "MinMaxScaler": lambda x, y: scaled(preprocessing.MinMaxScaler(clip=True), x),
    "r2_score": lambda x, y: [metrics.r2_score(x, x * 0.9, multioutput="raw_values")],
    "rbf_kernel": lambda x, y: [
        metrics.pairwise.rbf_kernel(x),
        metrics.pairwise.rbf_kernel(x, x[:4]),
    ],
    "GaussianNB": classified,
}


def check(client, *arrays):
    expected = client(*arrays)
    blocked = mock.Mock(side_effect=AssertionError("the client fell back to NumPy"))
    with (
        sklearn.config_context(array_api_dispatch=True),
        mock.patch.multiple(uop.Tensor, __array__=blocked, __dlpack__=blocked),
    ):
        found = client(*map(uop.asarray, arrays))
    blocked.assert_not_called()
    for tensor, array in zip(found, expected, strict=True):
        assert isinstance(tensor, uop.Tensor), type(tensor)
        tolerance = 1000 * np.finfo(arrays[0].dtype).eps
        np.testing.assert_allclose(tensor.numpy(), array, tolerance, tolerance, strict=True)


def outcome(client):
    labels = np.arange(30) % 3 * 2
    features = np.random.default_rng(0).normal(size=(30, 4)) + labels[:, None]
    try:
        for dtype in (np.float32, np.float64):
            check(client, features.astype(dtype), labels)
    except Exception:  # noqa: BLE001  The test shows it.
        return traceback.format_exc()
    return "same"


if __name__ == "__main__":
    print(json.dumps({name: outcome(client) for name, client in CLIENTS.items()}))
