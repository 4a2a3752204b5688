"""Error feedback for one sender, whatever carries its frames."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from gradpack import _native
from gradpack._arrays import Array, Bytes, byte_buffer, elements


class FeedbackStats(TypedDict):
    """`steps` counts committed steps. The rest describe the latest step, over all its tensors."""

    steps: int
    input_bytes: int
    encoded_bytes: int
    density: float
    error_norm: float
    residual_norm: float


class ErrorFeedback:
    """Adds what a lossy codec drops from each gradient to the next one with the same key.

    `decay` scales the residual each step, and defaults to the codec's own. `momentum` sends a running sum in
    place of the gradient, `clip` caps each gradient's L2 norm, and `target_density` steers the threshold of
    `THRESHOLD`. It can be pickled and copied between steps.
    """

    def __init__(
        self,
        codec: str,
        *,
        decay: float | None = None,
        momentum: float = 0.0,
        clip: float | None = None,
        target_density: float | None = None,
        threads: int = 1,
        seed: int | None = None,
    ) -> None:
        self._arguments = codec, decay, momentum, clip, target_density, threads, seed
        self._feedback = _native.Feedback(*self._arguments)

    def __getstate__(self) -> tuple[Any, bytes]:
        return self._arguments, self.save()

    def __setstate__(self, state: tuple[Any, bytes]) -> None:
        self._arguments, saved = state
        self._feedback = _native.Feedback(*self._arguments)
        self.restore(saved)

    def compress(self, x: Array, key: str, *, commit: bool = True) -> bytearray:
        """The frame of `x` plus the residual of `key`. With `commit=False` the step stays open."""
        frame = self._feedback.compress(key, elements(x))
        if commit:
            self.commit()
        return frame

    def commit(self) -> bool:
        """Ends the step and keeps its residuals. One that met Inf or NaN is abandoned, and gives False."""
        return self._feedback.commit()

    def abandon(self) -> None:
        """Ends the step as if it had not happened, as when another sender overflowed."""
        self._feedback.abandon()

    def rescale(self, factor: float) -> None:
        """Says that gradients are `factor` times as large from now on, as when the loss scale changes."""
        self._feedback.rescale(factor)

    def residual(self, key: str) -> NDArray[np.float32] | None:
        """A flat copy of the committed residual of `key`, if it has one."""
        values = self._feedback.residual(key)
        return None if values is None else np.frombuffer(values, np.float32)

    def stats(self) -> FeedbackStats:
        """Figures to tune by."""
        steps, input_bytes, encoded_bytes, density, error_norm, residual_norm = self._feedback.stats()
        return FeedbackStats(
            steps=steps,
            input_bytes=input_bytes,
            encoded_bytes=encoded_bytes,
            density=density,
            error_norm=error_norm,
            residual_norm=residual_norm,
        )

    def save(self) -> bytes:
        """The committed state."""
        return self._feedback.save()

    def restore(self, saved: Bytes) -> None:
        """Continues from a saved state: bit for bit, if the codec and options are the same."""
        self._feedback.restore(byte_buffer(saved))
