"""Certificates that users stored in format version 1 still prove what they proved. Never regenerate these."""

from pathlib import Path

import pytest

from polytope import check

STORED = sorted((Path(__file__).parent / "version1").glob("*.json"))


@pytest.mark.parametrize("certificate", STORED, ids=lambda path: path.stem)
def test_a_stored_certificate_proves_its_claim(certificate):
    verdict = check(certificate.with_suffix(".uai"), certificate)
    assert -1e4 < verdict.lower <= verdict.upper < 1e4
