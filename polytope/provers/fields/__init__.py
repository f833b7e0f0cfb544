"""Large pairwise models with shared tables: messages first, then the general provers (`docs/images.md`)."""

from polytope.provers.fields.strategy import prove_field, warm_up
