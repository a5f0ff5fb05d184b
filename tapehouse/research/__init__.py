"""Many runs: sweeps, walk-forward, stress, and fitting exits to signals."""
