"""The evidence file that lies beside a model: MODEL.evid."""

import os
from collections.abc import Sequence
from pathlib import Path

from messagepassing import InputError
from messagepassing.errors import notices


def evidence_beside(model: Path) -> Path | None:
    return Path(f"{model}.evid") if os.path.exists(f"{model}.evid") else None


def own_evidence_files(models: Sequence[Path]) -> list[Path | None]:
    """Each model's own. One without gets a notice, but at least one must have it."""
    files = [evidence_beside(model) for model in models]
    if not any(files):
        raise InputError(f"no model has its own evidence: there is no file such as {models[0]}.evid")
    for model, file in zip(models, files, strict=True):
        if file is None:
            notices.warning("%s: there is no %s.evid, so it is solved with no evidence", model, model)
    return files
