"""What [shuffle] demands of the rest of a manifest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.values import BadValue

DEFAULTS = Manifest()


def without_shuffling(manifest: Manifest) -> Manifest:
    return replace(
        manifest,
        shuffled_objects=(),
        shuffle_interval_ms=DEFAULTS.shuffle_interval_ms,
        shuffle_calls=DEFAULTS.shuffle_calls,
        stated_fields=manifest.stated_fields - {"shuffle_interval_ms", "shuffle_calls"},
    )


def shuffle_faults(manifest: Manifest) -> Iterator[tuple[str, BadValue]]:
    """Each key that is at fault, and why."""
    if not manifest.shuffled_objects:
        remedy = "name the program or its libraries in shuffle.objects, or remove this key"
        for name in ("interval_ms", "calls"):
            field = f"shuffle_{name}"
            is_changed = getattr(manifest, field) != getattr(DEFAULTS, field)
            if is_changed or field in manifest.stated_fields:
                yield f"shuffle.{name}", BadValue("there is nothing to shuffle", remedy)
    elif manifest.insecure_unmeasured_code:
        cause = "code from the host has no hooks, so it could not unwind shuffled code"
        remedy = "name that code in code.include instead, or remove [shuffle]"
        yield "code.insecure_unmeasured", BadValue(cause, remedy)
