"""The profile that a verifier may take an image to have."""

from __future__ import annotations

from sgxrewrite.manifest.manifest import Manifest, Profile
from sgxrewrite.manifest.parser import KEYS


def reasons_not_locked(manifest: Manifest) -> list[str]:
    """Empty if the policy counts as locked. Any key that is named insecure_* undoes the profile."""
    reasons = [] if manifest.profile == "locked" else [f"its profile is {manifest.profile}"]
    if manifest.learning_log is not None:
        reasons.append("it is a learning image")
    return reasons + [
        f"it sets {key}"
        for key, (field, _) in KEYS.items()
        if key.rpartition(".")[2].startswith("insecure_") and getattr(manifest, field)
    ]


def assured_profile(manifest: Manifest) -> Profile:
    return "open" if reasons_not_locked(manifest) else "locked"
