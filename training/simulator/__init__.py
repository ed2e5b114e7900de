"""The simulator of data sets of known dimension, on which the shipped networks were trained.

A simulation's seed depends on the name of its family, and its values on the order of the random
draws. Changing either means that the scripts no longer reproduce the shipped files.
"""
