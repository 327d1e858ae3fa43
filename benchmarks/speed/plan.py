"""How large each part of the benchmark is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BenchmarkPlan:
    """The number of events and seconds in each part."""

    quick: bool = False
    history: int = 400_000
    """The first rows, which train the model and warm the windows. They span 41 days."""
    backlog: int = 100_000
    full_backlog: int = 200_000
    """The rows after the history, on which riskstream is compared with Flink."""
    parallelisms: tuple[int, ...] = (1, 2)
    profiled: int = 50_000
    rounds: int = 3
    compared_cards: int = 40
    concurrencies: tuple[int, ...] = (1, 8, 32)
    sweep_s: float = 6
    peer_s: float = 30
    rates: tuple[int, ...] = (200, 500, 1000, 2000, 4000, 8000, 16000)
    warm_up_s: float = 4
    step_s: float = 6
    headline_s: float = 20
    before_burst: int = 170_000
    """Decided before the burst, for the retraining to learn from."""
    bulk: int = 1_500_000
    quiet_s: float = 20
    burst_s: float = 10
    api_s: float = 10
    applications: int = 10
    flat_backlogs: tuple[int, int] = (100_000, 1_000_000)


QUICK = BenchmarkPlan(
    quick=True,
    history=30_000,
    backlog=3000,
    full_backlog=20_000,
    parallelisms=(1,),
    profiled=3000,
    rounds=1,
    compared_cards=8,
    concurrencies=(8,),
    sweep_s=1,
    peer_s=1,
    rates=(200, 1000),
    warm_up_s=0.5,
    step_s=1,
    headline_s=1,
    before_burst=110_000,
    bulk=300_000,
    quiet_s=1,
    burst_s=1,
    api_s=1,
    applications=2,
    flat_backlogs=(3000, 6000),
)
