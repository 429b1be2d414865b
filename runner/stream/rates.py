"""Token prices, for the estimate that stands until the CLI reports its own cost."""

from collections.abc import Callable
from functools import cache

from msgspec import Struct

from runner.stream.figures import Tokens


class Tier(Struct, frozen=True):
    """USD per million tokens, for requests whose context is larger than `above`."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    def by_kind(self, tokens: Tokens, long_writes: float) -> tuple[float, float, float, float]:
        writes = tokens.cache_write * self.cache_write + long_writes * (self.cache_write_1h - self.cache_write)
        return (
            tokens.input * self.input / 1e6,
            tokens.output * self.output / 1e6,
            tokens.cache_read * self.cache_read / 1e6,
            writes / 1e6,
        )


Rates = tuple[Tier, ...]  # ascending; empty for a model with no known price
RateLookup = Callable[[str], Rates]


def request_cost(rates: Rates, tokens: Tokens, long_writes: int) -> float:
    tier = rates[0]
    for higher in rates[1:]:
        if tokens.context > higher.above:
            tier = higher
    return sum(tier.by_kind(tokens, long_writes))


@cache
def bundled_rates(model: str) -> Rates:
    """From the prices that genai-prices ships; no network."""
    from genai_prices import Usage, calc_price
    from genai_prices.types import TieredPrices

    try:
        prices = calc_price(Usage(), model.removesuffix("[1m]")).model_price
    except LookupError:
        return ()
    kinds = [getattr(prices, f"{kind}_mtok", None) for kind in Tier.__struct_fields__[1:]]
    starts = {0} | {tier.start for kind in kinds if isinstance(kind, TieredPrices) for tier in kind.tiers}

    def tier_from(start: int) -> Tier:
        values: list[float] = []
        for index, kind in enumerate(kinds):
            if isinstance(kind, TieredPrices):
                kind = [kind.base, *(tier.price for tier in kind.tiers if tier.start <= start)][-1]
            # Without a price of its own, a 1 h write costs what any write does, and the rest what input does.
            values.append(float(kind) if kind is not None else values[3 if index == 4 else 0] if values else 0.0)
        return Tier(start, *values)

    return tuple(map(tier_from, sorted(starts)))
