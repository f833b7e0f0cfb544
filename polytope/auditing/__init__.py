"""Confirm or refute another solver's answer."""

from polytope.auditing.claims import Ruling
from polytope.auditing.findings import Audit
from polytope.auditing.running import audit

__all__ = ["Audit", "Ruling", "audit"]
