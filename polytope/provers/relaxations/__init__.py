"""The provers behind `relax`. `table` lists them."""
