"""Large float32 products through oneDNN, on processors where it is faster than torch's default.

Asking for "bf16" precision sends them there. It permits rounding and does not require it, and
oneDNN rounds only on a processor with AMX. A trial makes sure that this one does not.
"""

import time
import timeit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

LARGE = 3_000_000  # multiplications in one product, from which oneDNN repays its cost per call
MATMUL: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


@contextmanager
def speed_up(*modules: nn.Module) -> Iterator[None]:
    """Meanwhile, each call of these dense networks and its backward pass go the faster way."""
    with ExitStack() as undo:
        for module in modules:
            if next(module.parameters()).is_cpu and wins():
                undo.callback(setattr, MATMUL, "fp32_precision", MATMUL.fp32_precision)
                largest = max(module.parameters(), key=torch.numel)
                undo.enter_context(module.register_forward_pre_hook(partial(_choose, largest)))
        yield


def _choose(largest: Tensor, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    rows = inputs[0].shape[1 if largest.ndim == 3 else 0]  # a stack's members come first
    MATMUL.fp32_precision = "bf16" if rows * largest.numel() >= LARGE else "ieee"


@cache
def wins() -> bool:
    """It is twice as fast on AMD processors with AVX-512, and about even or slower on others."""
    x, before = torch.arange(2.0**16).sin().view(256, 256), MATMUL.fp32_precision

    def trial(precision: str) -> tuple[float, Tensor]:
        MATMUL.fp32_precision = precision
        return min(timeit.Timer(lambda: x @ x, timer=time.thread_time).repeat(9, 4)), x @ x

    (ours, product), (usual, exact) = trial("bf16"), trial("ieee")
    MATMUL.fp32_precision = before
    return 1.3 * ours < usual and bool((product - exact).norm() < 1e-5 * exact.norm())
