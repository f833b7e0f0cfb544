"""Confirm or refute another solver's answer."""

from polytope.auditing.audits import Audit, audit
from polytope.auditing.claims import Ruling
