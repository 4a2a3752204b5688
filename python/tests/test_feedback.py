"""gradpack.ErrorFeedback."""

import copy
import pickle

import numpy as np
import pytest

import gradpack

GRADIENTS = np.random.default_rng(0).standard_normal((8, 40, 50), np.float32)


def test_what_was_sent_plus_the_residual_is_what_was_given():
    feedback = gradpack.ErrorFeedback("TOPK:ratio=0.1")
    assert feedback.residual("w") is None
    sent = sum(gradpack.decompress(feedback.compress(gradient, "w")) for gradient in GRADIENTS)
    np.testing.assert_allclose(sent.ravel() + feedback.residual("w"), GRADIENTS.sum(0).ravel(), atol=1e-5)
    stats = feedback.stats()
    assert (stats["steps"], stats["input_bytes"], stats["density"]) == (8, 8000, 0.1)
    assert stats["residual_norm"] == pytest.approx(np.linalg.norm(feedback.residual("w")))


def test_a_step_of_several_keys_counts_as_a_whole():
    feedback = gradpack.ErrorFeedback("TOPK:k=1")
    for end, other in [(feedback.abandon, 1), (feedback.commit, np.inf)]:
        feedback.compress(np.float32([3, 2]), "a", commit=False)
        feedback.compress(np.float32([other, 1]), "b", commit=False)
        assert not end() and feedback.residual("a") is None
    feedback.compress(np.float32([3, 2]), "a")
    feedback.rescale(4)
    assert feedback.residual("a").tolist() == [0, 8]


def test_a_restored_state_continues_bit_for_bit():
    first, second = (gradpack.ErrorFeedback("RANDK:ratio=0.2", momentum=0.5, seed=3) for _ in range(2))
    first.compress(GRADIENTS[0], "w")
    second.restore(first.save())
    with pytest.raises(gradpack.Error):
        second.restore(first.save()[:-1])
    assert first.compress(GRADIENTS[1], "w") == second.compress(GRADIENTS[1], "w")


def test_a_pickled_copy_continues_bit_for_bit_with_no_seed():
    first = gradpack.ErrorFeedback("QUANT:bits=2,rounding=stochastic", decay=0.1, clip=9)
    first.compress(GRADIENTS[0], "w")
    twins = [pickle.loads(pickle.dumps(first)), copy.deepcopy(first)]
    frame = first.compress(GRADIENTS[1], "w")
    assert [twin.compress(GRADIENTS[1], "w") for twin in twins] == [frame, frame]


def test_the_key_is_required():
    with pytest.raises(TypeError, match="key"):
        gradpack.ErrorFeedback("SIGN").compress(GRADIENTS[0])


def test_an_unbiased_codec_carries_nothing_over_by_default():
    feedback = gradpack.ErrorFeedback("RANDK:ratio=0.1,scale=unbiased")
    for gradient in GRADIENTS:
        sent = gradpack.decompress(feedback.compress(gradient, "w"))
        np.testing.assert_allclose(sent[sent != 0], 10 * gradient[sent != 0], rtol=1e-6)


def test_a_steered_threshold_follows_the_gradients_both_ways():
    feedback = gradpack.ErrorFeedback("THRESHOLD", decay=0, target_density=0.05)
    for scale in (0.001, 0.1, 0.001):
        for step in range(300):
            feedback.compress(scale * GRADIENTS[step % 8], "w")
        assert feedback.stats()["density"] == pytest.approx(0.05, rel=0.6)


@pytest.mark.parametrize(
    ("option", "message"),
    [("decay", "decay"), ("momentum", "momentum"), ("clip", "clip"), ("threads", "thread"), ("seed", "seed")],
)
def test_a_wrong_option_fails_at_once(option, message):
    with pytest.raises(gradpack.Error, match=message):
        gradpack.ErrorFeedback("TOPK:k=1", **{option: -1})
