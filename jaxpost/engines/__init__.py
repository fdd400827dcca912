"""Engines compute the log-normalizer A(w) = log ∫ exp(Σ w T) and the density at w."""
