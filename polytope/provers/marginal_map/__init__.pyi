from .portfolio import prove_mixed as prove_mixed, warm_up as warm_up
