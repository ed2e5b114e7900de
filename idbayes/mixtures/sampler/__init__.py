"""A compiled MCMC sampler for Pareto mixtures with a neighborhood prior on the labels.

One iteration takes time linear in the number of points. `state` defines the posterior and the
state of a chain, `parameters`, `gibbs` and `cluster_moves` update that state, `initialization`
chooses the initial labels, and `chains` runs the updates in threads.
"""
