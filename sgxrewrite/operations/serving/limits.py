"""Bounds on what strangers can make the server remember and do."""

from __future__ import annotations

import ipaddress
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

TABLE_SIZE = 50_000
BURST_SECONDS = 10
IPV6_SITE_BITS = 64

Value = TypeVar("Value")
Clock = Callable[[], float]


class ExpiringTable(Generic[Value]):
    """An entry lasts for `seconds`. When the table is full, the oldest goes."""

    def __init__(self, seconds: float, clock: Clock, size: int = TABLE_SIZE) -> None:
        self._seconds, self._clock, self._size = seconds, clock, size
        self._entries: OrderedDict[str, tuple[float, Value]] = OrderedDict()

    def put(self, key: str, value: Value) -> None:
        self._entries.pop(key, None)
        self._entries[key] = (self._clock() + self._seconds, value)
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)

    def get(self, key: str) -> Value | None:
        while self._entries and next(iter(self._entries.values()))[0] <= self._clock():
            self._entries.popitem(last=False)
        return self._entries[key][1] if key in self._entries else None

    def take(self, key: str) -> Value | None:
        value = self.get(key)
        self._entries.pop(key, None)
        return value


class RateLimit:
    """A token bucket for each client. An IPv6 client is a whole /64, which one host may own."""

    def __init__(self, per_second: int, clock: Clock = time.monotonic) -> None:
        self._rate, self._burst, self._clock = per_second, per_second * BURST_SECONDS, clock
        self._buckets: ExpiringTable[tuple[float, float]] = ExpiringTable(BURST_SECONDS, clock)

    def admits(self, address: str) -> bool:
        client, now = _client_at(address), self._clock()
        tokens, then = self._buckets.get(client) or (self._burst, now)
        tokens = min(self._burst, tokens + (now - then) * self._rate)
        is_admitted = tokens >= 1
        self._buckets.put(client, (tokens - is_admitted, now))
        return is_admitted


def _client_at(address: str) -> str:
    if ":" not in address:
        return address
    parsed = ipaddress.IPv6Address(address)
    site = ipaddress.IPv6Network((int(parsed), IPV6_SITE_BITS), strict=False)
    return str(parsed.ipv4_mapped or site)
