"""The Flower example."""

import pytest


def test_compressed_updates_learn_as_plain_ones_do():
    pytest.importorskip("flwr")
    from federated import federate

    (exact, *_), (lossy, plain_bytes, sent_bytes) = federate("NOOP"), federate("RATE:bits=2")
    assert exact > 0.9 and lossy > exact - 0.01
    assert sent_bytes < plain_bytes / 14
