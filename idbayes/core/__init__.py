"""The parts that all models share: the base class, priors, samplers and the fit schema."""
