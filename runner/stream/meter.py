"""Tokens and cost of one attempt.

The CLI's totals (a result, or a reply to get_usage) are cumulative and replace everything before them. Requests
seen since are added on top, each once however many events repeat its usage.
"""

from msgspec import Struct

from runner.stream.events import ModelUsage, Usage
from runner.stream.figures import Tokens
from runner.stream.rates import RateLookup, request_cost

_NONE = Tokens()


class Request(Struct, gc=False):
    model: str
    on_main_thread: bool
    usage: Usage | None = None
    tokens: Tokens = _NONE
    long_writes: int = 0
    cost_usd: float = 0.0
    settled: bool = False


def tokens_of(usage: Usage) -> Tokens:
    return Tokens(
        usage.input_tokens or 0,
        usage.output_tokens or 0,
        usage.cache_read_input_tokens or 0,
        usage.cache_creation_input_tokens or 0,
    )


def _model_tokens(usage: ModelUsage) -> Tokens:
    return Tokens(
        usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    )


class Meter:
    def __init__(self, rates: RateLookup) -> None:
        self.requests: dict[str, Request] = {}
        self.tokens = _NONE
        self.exact = False
        self.unpriced = False  # some unsettled request has no known price
        self._rates = rates
        self._cost: float | None = None
        self._unsettled: list[Request] = []
        self._earlier = (_NONE, 0.0)  # of earlier processes in the same log
        self._reported = (_NONE, 0.0)  # the current process's last totals
        self._after_result = False  # rather than a reply to get_usage
        self._by_model: dict[str, ModelUsage] = {}

    @property
    def cost_usd(self) -> float | None:
        return self._cost if self.exact or self._cost is None else round(self._cost, 9)

    def observe(self, message_id: str, model: str, on_main_thread: bool, usage: Usage | None) -> None:
        request = self.requests.get(message_id)
        if request is None:
            request = self.requests[message_id] = Request(model, on_main_thread)
            self._unsettled.append(request)
            self.exact = False
        if usage is None or usage == request.usage:
            return
        request.usage = usage
        before = request.tokens
        after = Tokens(
            usage.input_tokens or before.input,
            max(usage.output_tokens or 0, before.output),  # events repeat the placeholder of message_start
            usage.cache_read_input_tokens or before.cache_read,
            usage.cache_creation_input_tokens or before.cache_write,
        )
        request.tokens = after
        if usage.cache_creation:
            request.long_writes = usage.cache_creation.ephemeral_1h_input_tokens or 0
        if request.settled:
            return
        self.tokens = self.tokens.plus(after if before is _NONE else after.plus(before, -1))
        if rates := self._rates(request.model):
            cost = request_cost(rates, after, request.long_writes)
            self._cost = (self._cost or 0.0) + cost - request.cost_usd
            request.cost_usd = cost
        else:
            self.unpriced = True

    def settle(
        self, by_model: dict[str, ModelUsage] | None, cost_usd: float | None, final: bool, in_flight: str | None = None
    ) -> None:
        """Takes the CLI's totals, which do not yet hold a request that is still in flight."""
        flying = self.requests.get(in_flight or "")
        left = [flying] if flying and not flying.settled else []
        for request in self._unsettled:
            request.settled = request is not flying
        self._unsettled = left
        tokens, cost = self._reported
        if by_model:
            self._by_model = by_model
            tokens = _sum(by_model)
            self.tokens = self._earlier[0].plus(tokens).plus(left[0].tokens if left else _NONE)
        else:
            tokens = self.tokens.plus(self._earlier[0], -1)
        if cost_usd is not None:
            cost = cost_usd
            self._cost = self._earlier[1] + cost + (left[0].cost_usd if left else 0.0)
            self.exact, self.unpriced = final, False
        self._reported, self._after_result = (tokens, cost), final

    def restarted(self, by_model: dict[str, ModelUsage], segment: Usage | None) -> bool:
        """Whether these totals began again from zero, as those of a resumed session do before CLI 2.1.277."""
        if not self._after_result:
            return False
        seen = sum(request.tokens.total for request in self._unsettled) or (tokens_of(segment).total if segment else 0)
        return _sum(by_model).total < seen + self._reported[0].total / 2

    def next_process(self, keep_unsettled: bool) -> None:
        """Totals from here on add to those so far. A process that left no result keeps its estimate."""
        if keep_unsettled:
            self._earlier = (self._earlier[0].plus(self._reported[0]), self._earlier[1] + self._reported[1])
        else:
            self.settle(None, None, final=False)
            self._earlier = (self.tokens, self._cost or 0.0)
        self._reported = (_NONE, 0.0)

    def cost_by_kind(self) -> tuple[float, ...] | None:
        """The cost, split in the proportions that list prices give."""
        if not self.requests and not self._by_model:
            return None
        writes = long_writes = 0
        for request in self.requests.values():
            writes += request.tokens.cache_write
            long_writes += request.long_writes
        used = [(model, _model_tokens(usage)) for model, usage in self._by_model.items()]
        parts = [0.0] * 4
        for model, tokens in used or [(request.model, request.tokens) for request in self.requests.values()]:
            if not (rates := self._rates(model)):
                return None
            split = rates[0].by_kind(tokens, tokens.cache_write * long_writes / writes if writes else 0)
            parts = [part + more for part, more in zip(parts, split, strict=True)]
        listed = sum(parts)
        return tuple(part / listed * self._cost for part in parts) if listed and self._cost else None


def _sum(by_model: dict[str, ModelUsage]) -> Tokens:
    total = _NONE
    for usage in by_model.values():
        total = total.plus(_model_tokens(usage))
    return total
