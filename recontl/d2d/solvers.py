"""Rates, and the reference solvers of power control.

All of them see a layout through its *coupling* [F | v], of shape (…, N, N + 1):

    F_ij = g_ij / g_ii for j ≠ i,   F_ii = 0,   v_i = σ² / (P·g_ii),   SINR = x / (F·x + v)

It has no unit, so scaling the gains and the noise together changes nothing.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from recontl.d2d.channels import PAPER
from recontl.settings import MAX_LINKS, D2DScenario

Array = TypeVar("Array", np.ndarray, Tensor)


def coupling(gains: Tensor, scenario: D2DScenario = PAPER) -> Tensor:
    """Gains (…, N, N) → [F | v]."""
    noise = gains.new_full((*gains.shape[:-1], 1), 1 / scenario.over_noise(scenario.power_dbm))
    joined = torch.cat([gains, noise], -1).div_(gains.diagonal(0, -2, -1)[..., None])
    return joined.mul_(1 - torch.eye(*joined.shape[-2:], device=gains.device))


def sinr(powers: Tensor, coupled: Tensor) -> Tensor:
    """x / (F·x + v): (…, N) and (…, N, N + 1) → (…, N)."""
    with_noise = torch.nn.functional.pad(powers, (0, 1), value=1.0)
    return powers / (with_noise[..., None, :] @ coupled.mT)[..., 0, :]


def rates(powers: Any, gains: Array, scenario: D2DScenario = PAPER) -> Array:
    """Each link's rate w·log2(1 + SINR), in bit/s. With tensors, it is differentiable.

    `powers` is (…, N) and `gains` is (…, N, N). One vector of powers may serve many layouts.
    """
    g = checked_gains(gains)
    x = _tensor(powers).to(g.device)
    if x.shape[-1:] != g.shape[-1:] or (x.ndim > 1 < g.ndim - 1 and x.shape != g.shape[:-1]):
        raise ValueError(f"powers {tuple(x.shape)} do not match gains {tuple(g.shape)}")
    if not ((x >= 0) & (x <= 1 + 1e-6)).all():
        raise ValueError("powers must be fractions of the maximum, from 0 to 1")
    x, g = torch.broadcast_tensors(x[..., None], g)

    def nats(coupled: Tensor, x: Tensor) -> Tensor:
        return sinr(x[..., 0].double(), coupled).log1p()

    return _like(gains, _in_chunks(nats, scenario, g, x) * scenario.bandwidth_hz / np.log(2))


def max_min_powers(gains: Array, scenario: D2DScenario = PAPER) -> Array:
    """The powers that maximise the minimum rate, exactly: all links get the same SINR γ.

    They satisfy F·x + v = x/γ with max x = 1, which is a Perron eigenproblem. Noda's inverse
    iteration solves it in a few linear solves. For any x with max x = 1, γ lies between the
    least and the greatest SINR, so it stops when those agree to ten digits.
    """
    return solve(_max_min, gains, scenario)


def _max_min(coupled: Tensor) -> Tensor:
    x, todo = _balance(coupled, 4), torch.arange(len(coupled), device=coupled.device)
    identity = torch.eye(coupled.shape[1], device=coupled.device)
    for _ in range(500):
        low, high = sinr(x[todo], coupled[todo]).aminmax(dim=-1)
        unsettled = high > low * (1 + 1e-10)
        if not len(todo := todo[unsettled]):
            return x
        F, v, now = coupled[todo, :, :-1], coupled[todo, :, -1], x[todo]
        shift = (1 + 1e-13) / low[unsettled, None, None]  # just above 1/γ, so a and b are positive
        # Solving for the ratio to the present powers keeps tiny powers accurate.
        matrix = shift * identity - F * now[:, None] / now[..., None]
        sides = torch.stack([v / now, torch.ones_like(v)], -1)
        a, b = (torch.linalg.solve(matrix, sides) * now[..., None]).unbind(-1)
        new = a + b * ((1 - a) / b).amin(-1, keepdim=True).clamp(min=0)
        x[todo] = new / new.amax(-1, keepdim=True)
    raise ArithmeticError(f"the max-min solver did not converge on {len(todo)} layouts")


def fractional_programming(
    gains: Array, scenario: D2DScenario = PAPER, iterations: int = 150
) -> Array:
    """A local optimum of the sum rate, by Shen and Yu's (2018) iteration from full power."""

    def iterate(coupled: Tensor) -> Tensor:
        # Dividing receiver i's gains and noise by g_ii changes no step, and makes g_ii = 1.
        g = coupled[..., :-1] + torch.eye(coupled.shape[1], device=coupled.device)
        x = torch.ones_like(g[..., 0])
        for _ in range(iterations):
            z = sinr(x, coupled)
            y_squared = z * z / ((1 + z) * x.clamp(min=1e-300))  # (1 + z)·x / (F·x + v + x)²
            x = (y_squared * (1 + z) / (y_squared[:, None] @ g)[:, 0].square()).clamp(1e-100, 1)
        return x

    return solve(iterate, gains, scenario)


def balance(gains: Array, scenario: D2DScenario = PAPER, steps: int = 1) -> Array:
    """From full power, `steps` times x ← x / √SINR, rescaled so that max x = 1.

    One step is the closed-form heuristic x ∝ √(F·1 + v).
    """
    return solve(lambda coupled: _balance(coupled, steps), gains, scenario)


def _balance(coupled: Tensor, steps: int) -> Tensor:
    x = torch.ones_like(coupled[..., 0])
    for _ in range(steps):
        x = x / sinr(x, coupled).sqrt()
        x = x / x.amax(-1, keepdim=True)
    return x


@torch.no_grad()
def solve(solver: Callable[[Tensor], Tensor], gains: Array, scenario: D2DScenario) -> Array:
    """Check the gains, and apply a solver from couplings to powers."""
    return _like(gains, _in_chunks(solver, scenario, checked_gains(gains)))


def checked_gains(gains: Any) -> Tensor:
    g = _tensor(gains)
    if g.ndim < 2 or g.shape[-1] != g.shape[-2] or not g.numel():
        raise ValueError(f"gains must have the shape (…, N, N), not {tuple(g.shape)}")
    if g.shape[-1] > MAX_LINKS:
        raise ValueError(f"gains have {g.shape[-1]} links, and the limit is {MAX_LINKS}")
    if g.is_complex():
        raise ValueError("gains are complex: pass the power gains |h|²")
    low, high = g.aminmax()
    if not (low.isfinite() and high.isfinite()):
        raise ValueError("gains hold NaN or infinity")
    if low < 0:
        raise ValueError("gains are negative: if they are decibels, convert them to linear power")
    if not g.diagonal(0, -2, -1).all():
        raise ValueError("a direct gain (on the diagonal) is zero, so that link has no rate")
    return g


def _in_chunks(
    function: Callable[..., Tensor], scenario: D2DScenario, gains: Tensor, *more: Tensor
) -> Tensor:
    """`function(coupling, *more)` in float64, on a few megabytes of layouts at a time."""
    links = gains.shape[-1]
    parts = (t.reshape(-1, links, links).split(max(1, 2**18 // links**2)) for t in (gains, *more))
    done = [
        function(coupling(g.double(), scenario), *rest) for g, *rest in zip(*parts, strict=True)
    ]
    return torch.cat(done).view(gains.shape[:-1])


def _tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))


def _like(gains: Array, result: Tensor) -> Array:
    keep_tensor = isinstance(gains, Tensor) or result.requires_grad
    return cast(Array, result if keep_tensor else result.numpy())
